import numpy as np
import pandas as pd
import pytest
from alignment_support import simulate_bilateral_scans
from simulation import to_labeled_frame

from nilearn_glag import RegionAligner
from nilearn_glag.alignment.priors import find_homotopes_by_name


def test_parse_region_anatomy_missing_coordinates():
    table = pd.DataFrame({"x": np.r_[np.nan, 1:40], "y": 0, "z": 0}, [f"r{j}" for j in range(40)])
    for coords in (table, table[[]]):
        assert (
            RegionAligner(coords=coords).fit([to_labeled_frame(scan) for scan in simulate_bilateral_scans(2)]).coords_
            is None
        )


@pytest.mark.parametrize(
    "names",
    [
        ["L_V1", "L_V2", "R_V1", "R_V2", "Brain-Stem"],
        ["ctx-lh-insula", "Left-Putamen", "ctx-rh-insula", "Right-Putamen", "Vermis_3"],
        ["Precentral_L", "Rolandic_Oper_L", "Precentral_R", "Rolandic_Oper_R", "Lingual_L"],
        ["17Networks_LH_Vis_1", "LeftAmygdala", "17Networks_RH_Vis_1", "RightAmygdala", "17Networks_LH_Vis_2"],
        ["insula", "cuneus", "insula", "cuneus", "pons"],
    ],
)
def test_find_homotopes_by_name_conventions(names):
    assert find_homotopes_by_name(names).tolist() == [2, 3, 0, 1, 4]
