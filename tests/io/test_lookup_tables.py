import pandas as pd
import pytest
from support import raises_code
from table_support import write_file

from nilearn_glag.io.lookup_tables import read_coordinates, read_lookup_table

LOOKUP_TABLES = {
    "bids": "index\tname\tcolor\n0\tBackground\t#000000\n1\tV1_L\t#ff0000\n2\tV1_R\t#00ff00\n3\tNA\t#0000ff\n",
    "xcpd": "index\tlabel\tindex_17network\n1\tV1_L\t3.0\n2\tV1_R\t1.0\n3\tNA\tn/a\n",
    "centroids": "ROI Label,ROI Name,R,A,S\n1,V1_L,1,2,3\n2,V1_R,4,5,6\n3,NA,7,8,9\n",
    "spreadsheet": "\ufeffMy atlas;\r\n;\r\n NAME ;Index\r\nV1_L;1,0\r\nV1_R;2,0\r\n\r\nNA;3,0\r\nNA;3,0\r\n",
    "pandas": ",index,name\n0,1,V1_L\n1,2,V1_R\n2,3,NA\n",
    "pandas without labels": ",name\n0,V1_L\n1,V1_R\n2,NA\n",
    "other headings": "Nr,Bezeichnung\n1,V1_L\n2,V1_R\n3,NA\n",
    "no header": "0,null,,\n1,V1_L,,\n2,V1_R,,\n3,NA,,\n",
    "freesurfer": "#No. Label Name: R G B A\n\n0 Unknown 0 0 0 0\n1\tV1_L  7 13 18 0\n2 V1_R 1 2 3 0 1\n3 NA 1 2 3 0",
    "itk-snap": '# IDX\n0 0 0 0 0 0 0 "Clear Label"\n 1 9 0 0 1 1 1 "V1_L"\n2 9 0 0 1 1 1 "V1_R"\n3 9 0 0 1 1 1 "NA"',
    "fsleyes": "1 0.47059 0.07059 0.53333 V1_L\n2 1.0 0 0.5 V1_R\n3 0.00000 0.46275 0.05490 NA\n",
    "mrtrix": (
        "# Lookup table\n\n0     ???     Unknown   0   0   0   0\n\n1     L.V1    V1_L      25  100 40  255\n"
        "2     R.V1    V1_R      0   118 14  255\n2     R.V1    V1_R-Proper 0   118 14  255\n3 N NA 1 2 3 255\n"
    ),
    "neuroparc": "0,empty\r\n1,V1_L\r\n2,V1_R\r\n3,NA\r\n",
    "background with any name": "0,Outside\n1,V1_L\n2,V1_R\n3,NA\n",
    "enumeration": "1. V1_L\n2. V1_R\n3. NA\n",
    "hexadecimal colors": "1 V1_L #ff0000\n2 V1_R #00ff00\n3 NA #0000ff\n",
    "spaces after commas": "name, network\nV1_L, Visual\nV1_R, Visual\nNA, Limbic\n",
    "labels with spaces after commas": "0, empty\n1, V1_L\n2, V1_R\n3, NA\n",
    "names from a spreadsheet": "sep=,\nV1_L,\nV1_R,\nNA,\n,,\n",
    "empty second column": "name;network\nV1_L;\nV1_R;\nNA;\n",
    "workbench": "V1_L\n1 120 18 131 255\nV1_R\n2 120 18 132 255\nNA\n3 120 18 133 255\n",
    "mricron": "1 V1_L 2001\r\n2 V1_R 2002\r\n3 NA 2101\r\n",
    "spm": "FAG\tV1_L\t1\nFAD\tV1_R\t2\nFIG\tNA\t3\n",
    "names and labels": "NA 3\nV1_L 1\nV1_R 2\n",
    "labels and names": "1 V1_L\n2 V1_R\n3 NA\n",
    "names": "V1_L\nV1_R\nNA\n",
    "names from pandas": pd.Series(["V1_L", "V1_R", "NA"]).to_csv(index=False),
    "names from r": '"x"\n"V1_L"\n"V1_R"\n"NA"\n',
    "r's row numbers": '"","name"\n"1","Background"\n"2","V1_L"\n"3","V1_R"\n"4","NA"\n',
    "names from the background": "name\nBackground\nV1_L\nV1_R\nNA\n",
}


@pytest.mark.parametrize("form", LOOKUP_TABLES)
def test_read_lookup_table_formats(tmp_path, form):
    assert read_lookup_table(write_file(tmp_path, LOOKUP_TABLES[form]))["name"].to_dict() == {
        "1": "V1_L",
        "2": "V1_R",
        "3": "NA",
    }


@pytest.mark.parametrize(
    ("kind", "label"),
    [
        ("Probabilistic", '<label index="6" x="48" y="94" z="35">Frontal Pole</label>'),
        ("Label", '<label index="7" x="48" y="94" z="35">Frontal Pole</label>'),
        ("Label", "<label><index>7</index><name>Frontal Pole</name></label>"),
    ],
)
def test_read_lookup_table_xml(tmp_path, kind, label):
    path = write_file(tmp_path, f"<atlas><header><type>{kind}</type></header><data>{label}</data></atlas>", "atlas.xml")
    assert read_lookup_table(path)["name"].to_dict() == {"7": "Frontal Pole"}


@pytest.mark.parametrize("mark", ["", "#"])
def test_read_lookup_table_names_ending_in_numbers(tmp_path, mark):
    names = [f"Area {mark}{number}" for number in (1, 2, 4)]
    assert list(read_lookup_table(write_file(tmp_path, "\n".join(names)))["name"]) == names


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("{name}", ["DefaultMode.MPFC (1,55,-3)", "DefaultMode.LP (L) (-39,-77,33)"]),
        ("{name}", ["aSTG r (Superior Temporal Gyrus, anterior division Right)", "FP r (Frontal Pole Right)"]),
        ("{name}", ["Cingulate Gyrus, anterior division", "Cingulate Gyrus, posterior division"]),
        ("{name}", ["1 (L). Somatosensory Cortex", "1 (R). Somatosensory Cortex", "10 (L). Pole", "10 (R). Pole"]),
        ("{label} 0.5 0.25 1.0 {name}", ["Frontal Pole", "Cingulate Gyrus, anterior division", "Area 44"]),
        ("{label} {name} 220 216 20 0", ["Frontal Pole", "Insular Cortex"]),
        ("{label} {name} 220 216 20 255", ["Left Thalamus", "Right Thalamus"]),
        ("{label} {name} 220 216 20 0", ["Area 1", "Area 2"]),
        ("{label} {name} 220 216 20", ["Frontal Pole", "Insula"]),
        ("{label} {name}", ["Area 44", "Area 45"]),
    ],
)
def test_read_lookup_table_keeps_whole_names(tmp_path, line, names):
    text = "\n".join(line.format(label=label, name=name) for label, name in enumerate(names, 1))
    assert list(read_lookup_table(write_file(tmp_path, text))["name"]) == names


def test_read_lookup_table_networks_and_hemispheres(tmp_path):
    text = "index\tlabel\tnetwork_label\tHemi\n4\tHeschl's Gyrus\tSomatomotor\tL\n9\tHeschl's Gyrus\tn/a\tright\n"
    assert read_lookup_table(write_file(tmp_path, text)).fillna("?").to_dict("index") == {
        "4": {"name": "Heschl's Gyrus", "network": "Somatomotor", "hemisphere": "left"},
        "9": {"name": "Heschl's Gyrus", "network": "?", "hemisphere": "right"},
    }


def test_read_lookup_table_real_files(data):
    paths = list(data.glob("atlases/*.tsv"))
    assert paths
    for path in paths:
        regions, plain = read_lookup_table(path), pd.read_csv(path, sep="\t", dtype=str).set_index("index")
        assert regions["name"].to_dict() == plain["label"].to_dict()
        assert list(regions["cifti_label"]) == list(plain["cifti_label"])
        assert list(regions.get("network", [])) == list(plain.get("community_yeo", []))


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (
            "index,name\n1,a\n1,b\n",
            "a.csv",
            (
                "duplicate_entry",
                "label 1",
            ),
        ),
        (
            "index,name\n1,a\n2.5,b\n3,c\n",
            "a.csv",
            (
                "invalid_cell",
                "line 3, column 1: '2.5'",
            ),
        ),
        ("index,size\n1,5\n2,6\n", "a.csv", ("empty_file",)),
        (
            "PK\x03\x04\n1,2\n3,4\n5,6,7\n",
            "a.xlsx",
            (
                "unknown_format",
                "FreeSurfer",
            ),
        ),
    ],
)
def test_read_lookup_table_invalid_file(tmp_path, text, name, expected):
    with raises_code(*expected, name):
        read_lookup_table(write_file(tmp_path, text, name))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("ROI number, volume,X,Y,Z\n4,9,4,5,6\n7,9,1.5,2,3\n", ["7", "4"]),
        ("x;y;z\n1,5;2;3\n4;5;6\n", ["7", "4"]),
        ("1.5 2 3\n4 5 6\n", ["a", "b"]),
        ("2 4 5 6\n1 1.5 2 3\n", 2),
        ("2001 1.5 2 3\n2002 4 5 6\n", 2),
        (",name,x,y,z\n0,B,4,5,6\n1,a,1.5,2,3\n", ["a", "b"]),
        ("ROI Label,ROI Name,R,A,S\n1,b,4,5,6\n2,a,1.5,2,3\n3,c,,,\n", ["a", "b"]),
        ("name,label,x.mni,y.mni,z.mni\nb,2,4,5,6\na,1,1.5,2,3\n", ["1", "2"]),
        ('"","roi","x (mm)","y (mm)","z (mm)"\n"1",2,4,5,6\n"2",1,1.5,2,3\n', ["1", "2"]),
        ("network,id,x,y,z\n1,2,4,5,6\n2,1,1.5,2,3\n", ["1", "2"]),
        ("name,x,y,z\nb,4,5,6\ne\u0301,1.5,2,3\n", ["é", "b"]),
        ("# BrainNet Viewer\n4\t5\t6\t1\t3\tPreCG.R\n1.5\t2\t3\t2\t3\tPreCG.L\n", ["PreCG.L", "PreCG.R"]),
        ("1.5\t2\t3\t2\t3\tPreCG.L\n4\t5\t6\t1\t3\tPreCG.R\n", ["1", "2"]),
        ("1.5 2 3 2 3 -\n4 5 6 1 3 -\n", ["a", "b"]),
    ],
)
def test_read_coordinates_formats(tmp_path, text, ids):
    table = read_coordinates(write_file(tmp_path, text), ids)
    assert table[["x", "y", "z"]].to_numpy().tolist() == [[1.5, 2, 3], [4, 5, 6]]
    assert list(table.index) == (["1", "2"] if ids == 2 else ids)


@pytest.mark.parametrize(
    ("text", "ids", "expected"),
    [
        (
            "id,x,y,z\n1,1,2,3\n3,4,5,6\n",
            ["1", "2"],
            (
                "missing_regions",
                "1 of 2",
                "(2)",
            ),
        ),
        (
            "name,x,y,z\na,1,2,3\nc,4,5,6\n",
            ["a", "b"],
            (
                "missing_regions",
                "(b)",
            ),
        ),
        (
            "id,x,y,z\n2,1,2,3\n1,4,5,6\n",
            ["a", "b"],
            (
                "missing_regions",
                "(a, b)",
            ),
        ),
        (
            ",x,y,z\n0,1,2,3\n1,4,5,6\n2,7,8,9\n",
            ["1", "2"],
            (
                "missing_regions",
                "3 rows",
            ),
        ),
        (
            "x,y,z\n1,2,3\n",
            2,
            (
                "missing_regions",
                "1 rows",
            ),
        ),
        (
            "index,label,x,y,z\n1,2,1,2,3\n2,1,4,5,6\n",
            ["1", "2"],
            (
                "ambiguous_column",
                "index and label",
            ),
        ),
        (
            "x,y,z\n1,2,3\n4,,6\n",
            2,
            (
                "invalid_cell",
                "line 3, column 2",
            ),
        ),
        (
            "1.5 2 3 4\n4.5 5 6 4\n",
            2,
            (
                "missing_column",
                "x, y and z",
            ),
        ),
    ],
)
def test_read_coordinates_invalid_file(tmp_path, text, ids, expected):
    with raises_code(*expected):
        read_coordinates(write_file(tmp_path, text), ids)
