"""Files of motion capture, as the systems write them and as people save them."""

import ezc3d
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.analysis import _recordings, read_recording

# Two markers at 100 Hz. The second is not seen in the middle sample.
POSITIONS = np.array(
    [[[1.5, 2, 3], [4, 5, 6]], [[7, 8, 9], [np.nan] * 3], [[1, 0, 0], [2, 3, 4.5]]]
)
ROWS = ["1.5,2,3,4,5,6", "7,8,9,,,", "1,0,0,2,3,4.5"]


def table(head, before, rows=ROWS):
    """`before` is what precedes the coordinates, in terms of the frame and the time."""
    body = [before.format(frame=7 + k, t=f"5.0{k}") + row for k, row in enumerate(rows)]
    return "\n".join([*head, *body, ""])


ZEROS = [row.replace(",,,", ",0,0,0") for row in ROWS]
QUALISYS = ["NO_OF_FRAMES,3", "FREQUENCY,100", "EVENT,1,2,3", "MARKER_NAMES,mid,tip"]
FILES = {
    "plain": table(["t,mid_x [mm],mid_y [mm],mid_z [mm],tip_x_mm,tip_y_mm,tip_z_mm"], "{t},"),
    "units below": table(
        ["Time,note,X mid,Y mid,Z mid,tip.x,tip.y,tip.z", "s,,mm,mm,mm,mm,mm,mm"], "{t},a b,"
    ),
    "motive": table(
        [
            "Format Version,1.23,Take Name,arm,Capture Frame Rate,100,Length Units,Millimeters",
            "",
            ",Type," + "Rigid Body," * 4 + "Rigid Body Marker," * 3 + ",".join(["Marker"] * 6),
            ",Name," + "arm," * 4 + "tip," * 3 + "mid,mid,mid,tip,tip,tip",
            ",ID," + ",".join("1111222333444"),
            ",," + "Rotation," * 4 + ",".join(["Position"] * 9),
            "Frame,Time (Seconds),X,Y,Z,W,X,Y,Z,X,Y,Z,X,Y,Z",
        ],
        "{frame},{t},0,0,0,1,9,9,9,",
    ),
    "vicon": table(
        [
            *("Devices", "1000", ",,Plate", "Frame,Sub Frame,Fx", ",,N", "1,0,3", ""),
            *("Trajectories", "100", ",,arm:mid,,,arm:tip,,,"),
            *("Frame,Sub Frame,X,Y,Z,X,Y,Z", ",,mm,mm,mm,mm,mm,mm"),
        ],
        "{frame},0,",
        [row.removesuffix(",,,") for row in ROWS],
    )
    + "\nModel Outputs\n100\n",
    "qualisys": table(
        [*QUALISYS, "Frame,Time,mid X,mid Y,mid Z,tip X,tip Y,tip Z,"], "{frame},{t},", ZEROS
    ),
    "bare qualisys": table(QUALISYS, "", ZEROS),
}
WAYS_TO_SAVE = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";").replace("p.", "p_").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: "Trajectories\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "capitals": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "take.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_recording(tmp_path / "take.csv", **options)

    return read


def assert_is_the_take(recording):
    assert_allclose(recording.t, [0, 0.01, 0.02], atol=1e-12)
    assert_allclose(recording.positions, POSITIONS / 1000, rtol=1e-7)


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_however_it_is_saved(read, name, way):
    recording = read(WAYS_TO_SAVE[way](FILES[name]))
    assert_is_the_take(recording)
    assert [x.lower().removeprefix("arm:") for x in recording.names] == ["mid", "tip"]
    assert recording.u is None


def test_a_table_without_headings_has_the_time_and_then_markers(read):
    for before in ("{t},", "{frame},{t},"):
        assert_is_the_take(read("A title\n" + table([], before), unit="mm"))
    assert_is_the_take(read(table([], "", ZEROS).replace(",", "  "), unit="mm", time=0.01))
    with pytest.raises(ValueError, match="which column has the time"):
        read(table([], "{frame},"), unit="mm")


def test_inputs_in_words_a_row_without_units_and_a_true_minus_sign_are_read(read):
    take = read("Time,U 0,Tip X,Tip Y,Tip Z\n-,-,-,-,-\n0,5,\N{MINUS SIGN}1.5,2,3", unit="m")
    assert take.u.tolist() == [[5]] and take.positions.tolist() == [[[-1.5, 2, 3]]]


def test_markers_inputs_and_time_can_be_chosen(read):
    text = table(["Clock [ms],servo_mm,P (kPa),U_0,a,b,c,tip_x,tip_y,tip_z"], "{frame}0,2,3,4,")
    options = dict(unit="mm", time="clock")
    chosen = read(text, markers={"mid": ["a", "b", "c"], "tip": (7, 8, -1)}, **options)
    assert_is_the_take(chosen)
    assert chosen.u.tolist() == [[4]] * 3
    assert read(text, inputs=["p", "servo_mm"], **options).u.tolist() == [[3000, 0.002]] * 3
    assert read(FILES["vicon"], markers=["TIP", 0]).names == ("arm:tip", "arm:mid")
    assert read("t,x,y\n0,1,2\n", unit="m").positions.tolist() == [[[1, 2, 0]]]
    with pytest.warns(UserWarning, match="states the unit 'mm'"):
        assert read(FILES["plain"], unit="m").positions[0, 0, 0] == 1.5


@pytest.mark.parametrize(
    "text, options, message",
    [
        ("t,x,y,z\n0,1,2,3", {}, "does not state the unit"),
        ("t,x,y,z\n0,1,2,3", dict(unit="kg"), "does not convert to m"),
        ("t,x,y,z\n0,1,2,3\n0,1,1,5,2,3", dict(unit="m"), "line 3.*6 cells.*Decimal commas"),
        ("t,x,y,z\n0,1,2,3\n1,2", dict(unit="m"), "line 3.*2 cells"),
        ("t;x;y;z\n0;1,5;2;3\n\n1;1.234;2;3", dict(unit="m"), "line 4.*'1.234' under 'x'"),
        ("t,x,y,z\n0,1,2,3\n1,one,2,3", dict(unit="m"), "line 3.*'one'"),
        ("t,x,y,z\n# A comment\n#DIV/0!,1,2,3", dict(unit="m"), "line 3.*DIV"),
        ("t,x,y,z\n1,1,2,3\n0,1,2,3", dict(unit="m"), "time of sample 1"),
        ("t,x,y,z\n", dict(unit="m"), "no samples"),
        ("x,y,z\n1,2,3", dict(unit="m"), "Give `time`"),
        ("t,a,b,c\n0,1,2,3", dict(unit="m"), "no columns are a marker's"),
        ("", {}, "no table of numbers"),
        (FILES["plain"].encode("utf-16"), {}, "UTF-8"),
        (FILES["plain"], dict(markers=["tipp"]), "Did you mean 'tip'"),
        (FILES["plain"], dict(inputs=["servo"]), "no column 'servo'"),
    ],
    ids=lambda x: x if isinstance(x, str) and "\n" not in x else "",
)
def test_what_cannot_be_read_is_named_in_one_line(read, text, options, message):
    with pytest.raises(ValueError, match=f"take.csv.*{message}") as error:
        read(text, **options)
    assert "\n" not in str(error.value)


def test_a_file_above_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(_recordings, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(FILES["plain"])


def test_c3d_has_its_markers_and_analog_channels(read, tmp_path):
    file = ezc3d.c3d()
    for group, values in dict(
        POINT=dict(RATE=[100], LABELS=["mid", "tip"], UNITS=["mm"]),
        ANALOG=dict(RATE=[200], LABELS=["valve"], UNITS=["kPa"]),
    ).items():
        for key, value in values.items():
            file["parameters"][group][key]["value"] = value
    file["data"]["points"] = np.concatenate([POSITIONS.T, np.ones((1, 2, 3))])
    file["data"]["analogs"] = np.arange(6.0).reshape(1, 1, 6)
    file.write(str(tmp_path / "take.c3d"))
    content = (tmp_path / "take.c3d").read_bytes()

    recording = read(content, inputs=["valve"])  # Its content tells, though it is named .csv.
    assert_is_the_take(recording)
    assert recording.names == ("mid", "tip") and recording.u.tolist() == [[0], [2000], [4000]]
    for size in (100, len(content) - 500):
        with pytest.raises(ValueError, match="truncated"):
            read(content[:size])
