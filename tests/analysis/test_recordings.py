"""Files of motion capture, as the systems write them and as people save them."""

import itertools
import struct

import ezc3d
import numpy as np
import pytest
from numpy.testing import assert_allclose

from soromox.analysis import read_recording
from soromox.analysis.recordings import _recording

# Two markers at 100 Hz. The second is not seen in the middle sample.
POSITIONS = np.array(
    [[[1.5, 2, 3], [4, 5, 6]], [[7, 8, 9], [np.nan] * 3], [[1, 0, 0], [2, 3, 4.5]]]
)
ROWS = ["1.5,2,3,4,5,6", "7,8,9,,,", "1,0,0,2,3,4.5"]


def table(head, before, rows=ROWS):
    """`before` is what precedes the coordinates, in terms of the frame and the time."""
    body = [before.format(frame=7 + k, t=f"5.0{k}") + row for k, row in enumerate(rows)]
    return "\n".join([*head, *body, ""])


def between_markers(cells):
    return [cells.join(",".join(row.split(",")[k : k + 3]) for k in (0, 3)) for row in ROWS]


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
    "qualisys, triggered": table(
        ["FREQUENCY,EXT", QUALISYS[-1], "Frame,Time,mid X,mid Y,mid Z,tip X,tip Y,tip Z"],
        "{frame},{t},",
    ),
    "qualisys 6D": table(
        ["FREQUENCY,100", "BODY_NAMES,mid,tip", "Frame,Time,mid X,Y,Z,Roll,Rot[0],,tip X,Y,Z,Roll"],
        "{frame},{t},",
        between_markers(",30,1,,"),
    ),
    "motive 1.21": table(
        [
            *("Format Version,1.21,Length Units,Millimeters", "", ",," + ",".join(["Marker"] * 6)),
            *(",,mid,mid,mid,tip,tip,tip", ",,1,1,1,2,2,2", ",," + ",".join(["Position"] * 6)),
            "Frame,Time,X,Y,Z,X,Y,Z",
        ],
        "{frame},{t},",
    ),
    "vicon segments": table(
        [
            *("Segments", "100", ",,arm:mid,,,,,,arm:tip,,,,,"),
            *("Frame,Sub Frame" + ",RX,RY,RZ,TX,TY,TZ" * 2, "," + ",deg,deg,deg,mm,mm,mm" * 2),
        ],
        "{frame},0,10,20,30,",
        between_markers(",10,20,30,"),
    ),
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
        ("t,x,y,z\n0,1,2,3\n0,1,2,3", dict(unit="m"), "time is 0 throughout"),
        ("1,0,1,2,3\n2,0,1,2,3", dict(unit="m"), "which column has the time"),
        ("t,x,y,z\n0,1,2,3\n\n,1,2,3", dict(unit="m"), "line 4.*'t' is blank"),
        ("t,x,y,z,u_0\n0,1,2,3,4\n1,1,2,3,", dict(unit="m"), "line 3.*'u_0' is blank"),
        ("t,x,y,z,u_0,u_l,u_2\n0,1,2,3,4,5,6", dict(unit="m"), r"the numbers \[0, 2\]"),
        ("timestamp,x,y\n1700000000000,1,2\n1700000000010,1,2", dict(unit="m"), "`time_unit`"),
        ("timestamp,x,y\n0,1,2\n10000000,1,2", dict(unit="m"), "`time_unit`"),
        ("x,y\n1,2", dict(unit="m", time=[5.0], time_unit="ms"), "`time_unit` is that of a column"),
        ("t [kg],x,y\n0,1,2", dict(unit="m"), "does not convert to s"),
        ("t,x,y,u_0 [psig]\n0,1,2,3", dict(unit="m"), "'psig' is no known unit"),
        ("t,x,y,u_0 [K Pa]\n0,1,2,3", dict(unit="m"), "'K Pa' converts to none of m, N"),
        ("t,x,y,u_0_psig\n0,1,2,3", dict(unit="m"), "'psig' is no known unit"),
        ("t,x,y,u_0 [degC]\n0,1,2,3", dict(unit="m"), "'degC' is no known unit"),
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


@pytest.mark.parametrize("heading", ["p [{}]", "p ({})", "p_{}"])
@pytest.mark.parametrize(
    "unit, in_si",
    {
        **{"hPa": 100, "kN": 1e3, "lbf": 4.448222, "mmHg": 133.3224, "cmH2O": 98.0665},
        **{"N/mm2": 1e6, "MPa": 1e6, "mN": 1e-3, "MN": 1e6, "mPa": 1e-3, "Nm": 1, "Nmm": 1e-3},
        **{"KPA": 1e3, "hpa": 100, "PA": 1, "MM": 1e-3, "Degrees": np.pi / 180, "inch": 0.0254},
    }.items(),
)
def test_an_input_is_converted_from_any_unit(read, heading, unit, in_si):
    take = read(f"t,x,y,{heading.format(unit)}\n0,1,2,3", unit="m", inputs=["p"])
    assert_allclose(take.u, [[3 * in_si]], rtol=1e-6)


@pytest.mark.parametrize("heading", ["pressure_in", "p_min", "tendon_hand", "force_dyn"])
def test_a_word_that_is_also_a_unit_changes_no_number_unless_it_is_given(read, heading):
    text = f"t,x_hand,y_hand,{heading},tendon_a\n0,1,2,3,4"
    with pytest.warns(UserWarning, match=f"'{heading}' is taken to be in SI units"):
        take = read(text, unit="m", inputs=[heading, "tendon_a"])
    assert take.u.tolist() == [[3, 4]] and take.names == ("hand",)
    assert read(text, unit="m", inputs={heading: "kPa", -1: ""}).u.tolist() == [[3000, 4]]


@pytest.mark.parametrize(
    "heading, times, options",
    [
        ("t [min]", (1, 1.01), {}),
        ("time_µs", (0, 600_000), {}),
        ("t", (1700000000.1, 1700000000.7), {}),
        ("timestamp", (1700000000000000000, 1700000000600000000), dict(time_unit="ns")),
        ("%time", (1700000000000000000, 1700000000600000000), {}),
    ],
)
def test_times_are_seconds_from_the_first(read, heading, times, options):
    take = read(f"{heading},x,y\n{times[0]},1,2\n{times[1]},1,2", unit="m", **options)
    assert_allclose(take.t, [0, 0.6], rtol=1e-12)


def test_a_row_in_which_no_marker_was_seen_keeps_its_place_in_time(read):
    for head, options in [
        ("x,y,z", dict(unit="mm", time=0.01)),
        ("FREQUENCY,100\nMARKER_NAMES,a", {}),
    ]:
        take = read(f"{head}\n1,2,3\n,,\n4,5,6\n", **options)
        assert_allclose(take.t, [0, 0.01, 0.02])
        assert_allclose(take.positions[:, 0, 0], [0.001, np.nan, 0.004])


def test_qualisys_without_headings_may_start_with_a_marker_that_is_not_seen(read):
    take = read(table(QUALISYS, "{frame},{t},", ROWS[1:]))
    assert_allclose(take.positions, POSITIONS[1:] / 1000)


@pytest.mark.parametrize("rotation", ["Q0,Qx,Qy,Qz", "Face,Rz,Ry,Rx"])
def test_ndi_has_a_marker_for_each_tool_and_no_rotations(read, rotation):
    head = "Tools" + f",Port,Time [sec],State,{rotation},Tx,Ty,Tz" * 2
    tool = ",probe,{t},OK,1,0,0,0,"
    rows = [x.removesuffix(",,") for x in between_markers(tool.format(t=0))]
    rows[1] += ",".join(["-3.697314E28"] * 3)
    assert_is_the_take(read(table([head], "2" + tool, rows)))


def test_a_quaternion_is_no_marker(read):
    take = read("t,p0,px,py,pz,q0,qx,qy,qz\n0,9,1,2,3,1,0,0,0", unit="m")
    assert take.names == ("p",)


def test_plotjuggler_has_a_sample_for_each_position_and_holds_the_inputs(read):
    vectors = [f"/tip/{name}/{axis}" for name in ("position", "linear") for axis in "xy"]
    rows = ["1,2,,,", ",,,,20", ",,7,8,", "3,4,,,", ",,,,30", "5,6,,,"]
    lines = [f"1700000000.{k},{row}" for k, row in enumerate(rows)]
    text = "\n".join([",".join(["__time", *vectors, "/valve/data"]), *lines])
    take = read(text, unit="m", inputs=["/valve/data"])
    assert take.t.tolist() == [0, 0.3, 0.5] and take.u.tolist() == [[20], [20], [30]]
    assert take.positions.tolist() == [[[1, 2, 0]], [[3, 4, 0]], [[5, 6, 0]]]


def test_a_file_above_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(_recording, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(FILES["plain"])


def c3d_of(path, frames, labels, **lists):
    file = ezc3d.c3d()
    for key, value in dict(RATE=[100], LABELS=labels, UNITS=["mm"]).items():
        file["parameters"]["POINT"][key]["value"] = value
    for key, value in lists.items():
        file.add_parameter("POINT", key, value)
    file["data"]["points"] = np.ones((4, len(labels), frames)) * np.c_[1 : len(labels) + 1]
    file.write(str(path))
    return path


def test_what_a_model_has_computed_in_a_c3d_is_no_marker(tmp_path):
    lists = {kind: [kind.title()] for kind in ("ANGLES", "FORCES", "MOMENTS", "POWERS")}
    labels = ["Angles", "Forces", "tip", "Moments", "Powers"]
    take = read_recording(c3d_of(tmp_path / "a.c3d", 2, labels, **lists))
    assert take.names == ("tip",) and (take.positions == 0.003).all()


def test_a_c3d_that_is_longer_than_its_header_can_count_is_not_cut(tmp_path):
    with pytest.raises(ValueError, match="past frame 65535"):
        read_recording(c3d_of(tmp_path / "a.c3d", 70_000, ["tip"]))


@pytest.mark.parametrize(
    "is_dec, first_block, frames", [(True, 2, 64), (False, 11, 64), (False, 2, 70_016)]
)
def test_c3d_of_integers_is_read_whole_wherever_its_parameters_are(
    read, is_dec, first_block, frames
):
    def real(value):
        """DEC's exponent is larger by two, and its high word comes first."""
        low, high = struct.unpack("2s2s", struct.pack("<f", value * (4 if is_dec else 1)))
        return high + low if is_dec else low + high

    def record(group, name, content=b""):
        return (
            struct.pack(f"<bb{len(name)}sh", len(name), group, name, len(content) + 3)
            + content
            + b"\0"
        )

    counted = min(frames, 65535)
    header = struct.pack(
        "<BB5H4s2H4s",
        first_block,
        80,
        1,
        0,
        1,
        counted,
        0,
        real(0.5),
        first_block + 1,
        0,
        real(100),
    )
    numbers = {b"USED": 1, b"FRAMES": counted, b"DATA_START": first_block + 1}
    records = [
        bytes([1, 80, 1, 84 + is_dec]) + record(-1, b"POINT"),
        *(record(1, name, struct.pack("<bbH", 2, 0, x)) for name, x in numbers.items()),
        *(record(1, name, b"\4\0" + real(x)) for name, x in [(b"SCALE", 0.5), (b"RATE", 100)]),
        record(1, b"LABELS", b"\xff\2\3\1tip") + record(1, b"UNITS", b"\xff\1\2mm"),
        record(-2, b"ANALOG") + record(2, b"USED", bytes([2, 0, 0, 0])),
    ]
    head = header.ljust(512 * (first_block - 1), b"\0") + b"".join(records).ljust(512, b"\0")
    take = read(head + struct.pack("<4h", 20, 40, -60, 1) * frames)
    assert_allclose(take.positions, np.tile([0.01, 0.02, -0.03], (frames, 1, 1)))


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
    for size in (100, 700, len(content) - 500):
        with pytest.raises(ValueError, match="truncated"):
            read(content[:size])


@pytest.mark.parametrize("name", ["vicon segments", "qualisys 6D"])
def test_a_pose_with_a_column_moved_is_read_right_or_refused(read, name):
    """Only the first column of a pose has its name. The others are known by their place."""
    lines = FILES[name].splitlines()
    rows = [line.split(",") for line in lines[2:]]
    width, refused = max(map(len, rows)), 0
    for source, goal in itertools.permutations(range(width), 2):
        moved = [row + [""] * (width - len(row)) for row in rows]
        for row in moved:
            row.insert(goal, row.pop(source))
        text = "\n".join([*lines[:2], *map(",".join, moved)])
        try:
            assert_is_the_take(read(text))
        except ValueError as error:
            assert "take.csv" in str(error)
            refused += "Keep the columns in their first order" in str(error)
    assert refused > 50


@pytest.mark.parametrize("title", ["Trial 3", "# A note; or two, at most\n" * 20])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "   "])
def test_a_title_neither_gives_the_delimiter_nor_names_the_markers(read, title, delimiter):
    rows = "t,x,y,x,y,note\n0,1,2,3,4,".replace(",", delimiter) + '"a; b, c"'
    take = read(f"{title}\n{rows}", unit="m")
    assert take.names == ("marker", "marker_1") and take.positions[0, :, 0].tolist() == [1, 3]


def test_a_quaternion_under_a_name_is_no_marker(read):
    take = read(",turn,,,,tip,,\nt,X,Y,Z,W,X,Y,Z\n0,0,0.6,0,0.8,1,2,3", unit="m")
    assert take.names == ("tip",) and take.positions.tolist() == [[[1, 2, 3]]]


def test_a_first_row_of_lost_samples_is_no_row_of_units(read):
    take = read("x,y,z\nNA,NA,NA\n1,2,3", unit="m", time=0.1)
    assert_allclose(take.positions[:, 0, 0], [np.nan, 1])


def test_a_note_between_the_rows_of_motives_header_changes_nothing(read):
    assert_is_the_take(read(FILES["motive"].replace("\n\n", "\nOperator,Ada\n", 1)))


def test_a_marker_that_two_subjects_have_needs_its_subject(read):
    text = FILES["vicon"].replace("arm:mid", "leg:tip")
    assert read(text, markers=["LEG:tip"]).names == ("leg:tip",)
    with pytest.raises(ValueError, match="no marker 'tip'.*:tip'"):
        read(text, markers=["tip"])


def test_blank_rows_do_not_delay_a_take_whose_rows_are_counted(read):
    with pytest.raises(ValueError, match="more rows than NO_OF_FRAMES, 3"):
        read(FILES["bare qualisys"].replace("\n7", "\n,,,,,\n7"))
