import pytest

from nilearn_glag.plotting.networks import assign_network_colors, sort_networks


@pytest.mark.parametrize(
    "names",
    [
        "Vis,SomMot,DorsAttn,SalVentAttn,Limbic,Cont,Default",
        "visual,somatosensory,dorsal attention,ventral attention,limbic,frontoparietal,default mode",
        "VIS,SMN,DAN,VAN,Limbic network,FPN,DMN",
        ",".join(f"7Networks_{number}" for number in range(1, 8)),
    ],
)
def test_assign_network_colors_yeo_spellings(names):
    colors = assign_network_colors(sorted(names.split(",")))
    assert list(colors) == names.split(",")
    assert list(colors.values()) == ["#781286", "#4682b4", "#00760e", "#c43afa", "#dcf8a4", "#e69422", "#cd3e4e"]


def test_sort_networks_sections():
    expected = ["VisPeri", "ContA", "ContC", "DefaultB", "TempPar", "9", "10", "Auditory", "Subcortex", "other"]
    assert sort_networks(expected[::-1]) == expected


@pytest.mark.parametrize("count", [3, 15, 40])
def test_assign_network_colors_distinct(count):
    colors = assign_network_colors(["Vis", "VisCent", "other", *map(str, range(count))])
    assert len(set(colors.values())) == count + 3
