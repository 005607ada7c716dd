import pandas as pd
import pytest
from simulation import simulate_scans

from nilearn_glag import CohortTemplate, fit_connectome_glm, measure_reliability

SUBJECTS = [simulate_scans(6, (60, 60), seed) for seed in range(8)]
DESIGN = pd.DataFrame({"age": range(8)})
CALLS = {
    "template": lambda **options: CohortTemplate(**options).fit(SUBJECTS),
    "reliability": lambda **options: measure_reliability(SUBJECTS, alpha=0.1, scan_time=False, **options),
    "glm": lambda **options: fit_connectome_glm(SUBJECTS, DESIGN, "age", "age", n_permutations=99, **options),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS)
def test_verbose_reports_progress(name, capsys):
    CALLS[name]()
    assert capsys.readouterr() == ("", "")
    CALLS[name](verbose=1)
    assert "8/8" in capsys.readouterr().err
