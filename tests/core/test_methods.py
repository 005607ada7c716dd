from nilearn_glag.core.findings import format_scan_numbers
from nilearn_glag.core.methods import merge_scan_methods

TEXTS = [
    "Regression included 30 components (Power et al., 2014). Signals were detrended.",
    "Regression included 9 components (Power et al., 2014). Spikes were censored. Signals were detrended.",
]


def test_merge_scan_methods_states_shared_sentences_once():
    expected = "Regression included 9 to 30 components (Power et al., 2014). In {}, spikes were censored."
    expected += " Signals were detrended."
    assert merge_scan_methods(TEXTS) == expected.format("scan 2")
    assert merge_scan_methods(TEXTS, numbered=False) == expected.format("1 of 2 scans")
    assert merge_scan_methods(TEXTS[1:] * 2) == TEXTS[1]
    assert merge_scan_methods(["", ""]) == ""


def test_format_scan_numbers():
    assert [format_scan_numbers(range(count)) for count in (1, 2, 3)] == ["scan 1", "scans 1 and 2", "scans 1, 2 and 3"]
