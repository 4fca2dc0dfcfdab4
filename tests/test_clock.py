import io
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.audio import metadata
from birdnd.errors import InputError
from birdnd.formats.detections import FilesWriter, Recording
from tests.recorders import chunk, guano, moth, wamd, wav


def origin(name, header=b"", zone=None, time_from="header"):
    path = wav(name, before=header)
    return metadata.origins_of({name: path}, metadata.parse_timezone(zone), time_from)[name]


def start(*arguments, **options):
    time = origin(*arguments, **options).start
    return time and time.isoformat()


def bext(stamp):
    return chunk(b"bext", bytes(320) + stamp + bytes(264))


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("6631DDE4.WAV", "+00:00"),
        ("1234.240501061500.wav", ""),
        ("240501_061500_Tr1.WAV", ""),
        ("2024-05-01_06-15-00.wav", ""),
        ("2024-05-01 06.15.00.m4a", ""),
        ("2024_05_01__06_15_00.wav", ""),
        ("Voice 2024-05-01 at 6.15.00 AM.wav", ""),
        ("2024-05-01_06h15m00s.wav", ""),
        ("2024-05-01-birdnet-06:15:00.wav", ""),
        ("2024-05-01-birdnet-RTSP_1-06:15:00.wav", ""),
        ("20240501061500.wav", ""),
        ("20240501061500.wav.trimmed.wav", ""),
        ("20240501_0615.wav", ""),
        ("20240501/061500T.WAV", ""),
        ("20240501_061500T.WAV", ""),
        ("20240501_061500-01.wav", ""),
        ("20240501_061500.6631DDE4.WAV", ""),
        ("SM301297_0+1_20240501$061500.wav", ""),
        ("FEN_20240501_061500_+13-090.wav", ""),
        ("20240501_061500_-10.3000+144.5564.wav", ""),
        ("20240501_061500_Dawn [-39.5336 -131.2711].wav", ""),
        ("20240501_061500_250.WAV", ".250000"),
        ("202405 1T061500+1000_REC.wav", "+10:00"),
        ("S20240501T061500.982648+1000_E20240501T061555.967555+1000.wav", ".982648+10:00"),
        ("S20240501T061500982+1000_E20240501T061555967+1000.wav", ".982000+10:00"),
        ("UNIT01_20240501_061500(-0400).wav", "-04:00"),
        ("2024-05-01T06:15:00+05:30.wav", "+05:30"),
        ("20240501T061500-09_456.wav", "-09:00"),
        ("20240501_061500_UTC-7.wav", "-07:00"),
        ("0000514b-9329-404c-bdb3-a50827457b15_20240501-061500Z.mp3", "+00:00"),
    ],
)
def test_times_in_names(name, ending):
    assert (
        metadata.origins_of({name: Path(name)}, None, "header")[name].start.isoformat()
        == f"2024-05-01T06:15:00{ending}"
    )


@pytest.mark.parametrize(
    "name",
    [
        *("XC240501.mp3", "60123456.WAV", "6631dde4.wav", "DEADBEEF.WAV", "6631DDE46631DDE4.WAV"),
        *("ML240501_061500.wav", "240501_0612.WAV", "20240501_0012.wav", "20241399_061500.wav"),
        *(
            "20240501-0615-404c-bdb3-a50827457b15.wav",
            "ab20240501061500cd.wav",
            "123456_123456.wav",
        ),
        *("20240501_256100.wav", "20240501.wav", "12345678_061500.wav", "990101_061500.wav"),
    ],
)
def test_other_numbers_are_no_times(name):
    assert metadata.origins_of({name: Path(name)}, None, "header")[name].start is None


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(["%Y%m%d_%H%M%S", "%Y-%m-%d %H-%M-%S", "%Y%m%dT%H%M%S", "%Y%m%d%H%M%S"]),
    st.sampled_from(["", "SMA01234_", "2024_", "12-"]),
)
def test_any_time_is_read_back_from_a_name(time, form, prefix):
    name = f"{prefix}{time:{form}}.wav"
    assert metadata.origins_of({name: Path(name)}, None, "header")[name].start == time.replace(
        microsecond=0
    )


@pytest.mark.parametrize(
    ("name", "header", "ending"),
    [
        ("take_001.WAV", bext(b"2024-05-0106:15:00"), ""),
        ("take_001.WAV", bext(b"2024:05:0106-15-00"), ""),
        ("20240501_061500.wav", bext(bytes(18)), ""),
        ("UNIT02_20240501_061500.wav", wamd(5, b"2024-05-01 06:15:00+10:00"), "+10:00"),
        ("a.wav", wamd(5, b"2024-05-01 06:15:00.250"), ".250000"),
        ("a.wav", moth("06:15:00 01/05/2024"), ""),
        ("6631DDE4.WAV", moth("06:15:00 01/05/2024"), "+00:00"),
        ("a.wav", moth("06:15:00 01/05/2024 (UTC-0:30)"), "-00:30"),
        ("a.wav", moth("06:15:00 01/05/2024 (UTC+10)"), "+10:00"),
        ("20240501_061500_250.WAV", moth("06:15:00 01/05/2024 (UTC)"), ".250000+00:00"),
        ("20240501_061501.WAV", moth("06:15:00 01/05/2024 (UTC)"), "+00:00"),
        ("20240501T061500-0400.wav", guano("Timestamp: 2024-05-01T06:15:00"), "-04:00"),
        ("20240501T101500Z.wav", guano("Timestamp: 2024-05-01 06:15:00-4:00"), "-04:00"),
    ],
)
def test_times_in_headers(name, header, ending):
    assert start(name, header) == f"2024-05-01T06:15:00{ending}"
    assert not origin(name, header).clock_note


def test_a_header_after_sound_of_a_stale_size_is_found():
    path = wav("a.wav", after=guano("Timestamp: 2024-05-01T06:15:00"))
    path.write_bytes(path.read_bytes()[:40] + bytes(4) + path.read_bytes()[44:])
    assert metadata.origins_of({"a.wav": path}, None, "header")["a.wav"].start == datetime(
        2024, 5, 1, 6, 15
    )


def test_header_against_name():
    piece = ("20240502_050100.WAV", moth("05:00:00 02/05/2024 (UTC)"))
    assert start(*piece) == "2024-05-02T05:00:00+00:00"
    assert start(*piece, time_from="name") == "2024-05-02T05:01:00+00:00"
    text = io.StringIO()
    FilesWriter(text).add(Recording(Path(), "a", "ok", "", 1, 1, 1, *origin(*piece)), [])
    assert ",ok," in text.getvalue() and "name and header disagree" in text.getvalue()


@pytest.mark.parametrize("unset", ["01/01/1970", "09/03/1970", "02/01/2000", "01/01/2012"])
def test_a_clock_that_was_never_set_loses_to_the_name(unset):
    found = origin("20240501_050000.WAV", moth(f"00:05:54 {unset} (UTC)"))
    assert found.start == datetime(2024, 5, 1, 5) and "never set" in found.clock_note


def test_a_clock_that_was_never_set_gives_no_time():
    found = origin("19700101_000554.WAV", moth("00:05:54 01/01/1970 (UTC)"))
    assert found.start is None and "never set" in found.clock_note


@pytest.mark.parametrize("zone", ["UTC-7", "-07:00", "-0700", "America/Los_Angeles"])
def test_a_time_zone_puts_all_clocks_on_local_time(zone):
    for name, header in [
        ("20240501_120000.WAV", moth("12:00:00 01/05/2024 (UTC)")),
        ("20240501_050000.WAV", moth("12:00:00 01/05/2024 (UTC)")),
        ("20240501_050000.WAV", moth("05:00:00 01/05/2024 (UTC-7)")),
        ("20240501_050000.wav", b""),
    ]:
        found = origin(name, header, zone)
        assert (found.start.isoformat(), found.clock_note) == ("2024-05-01T05:00:00-07:00", "")


@pytest.mark.parametrize(
    ("name", "later"),
    [
        ("20240331_013000.wav", "2024-03-31T04:30:00.000+02:00"),
        ("20241027_013000.wav", "2024-10-27T02:30:00.000+01:00"),
    ],
)
def test_times_stay_right_across_a_change_of_the_clocks(name, later):
    recording = Recording(Path(), "a", "ok", "", 1, 1, 1, *origin(name, zone="Europe/Paris"))
    assert recording.clock(7_200_000) == later


@pytest.mark.parametrize("text", ["Europe/Pariss", "Europe", "UTC+25", "+01:75", "../x", ""])
def test_an_unknown_time_zone_is_refused_with_examples(text):
    with pytest.raises(InputError, match="such as Europe/Paris"):
        metadata.parse_timezone(text)


@pytest.mark.parametrize(
    ("name", "site"),
    [
        ("site/x.wav", "site"),
        ("season/siteA/x.wav", "season/siteA"),
        ("0101/20240101_050000.wav", "0101"),
        ("1234/x.wav", "1234"),
        ("2019/20240501_050000.wav", "2019"),
        ("data1/x.wav", "data1"),
        ("fen/SMA01_20240501_050000.wav", "fen"),
        ("SMA01/Data2/SMA01_0+1_20240501_050000.wav", "SMA01"),
        ("fen/2024/05/01/20240502_010000.wav", "fen"),
        ("fen/2024-05/240501/20240501_050000.wav", "fen"),
        ("fen/2024-05-01/x.wav", "fen"),
        ("20240501_Survey/20240501T050000+1000_REC.wav", "Survey"),
        ("20240502_Survey/data", "Survey"),
        ("fen_01.05.2024/x.wav", "fen"),
        ("fen/S20240501T061500.98+1000_E20240501T061555.96+1000.wav", "fen"),
        ("1234.240501061500.wav", "1234"),
    ],
)
def test_sites_are_not_merged_and_days_are_no_sites(name, site):
    assert metadata.origins_of({name: Path(name)}, None, "header")[name].site == site


def test_recorders_that_share_a_folder_are_sites_of_their_own():
    names = [f"{each}_20240501_050000.wav" for each in ("all/POND", "all/FEN", "wood/SMA01")]
    origins = metadata.origins_of({name: Path(name) for name in names}, None, "header")
    assert [each.site for each in origins.values()] == ["all/POND", "all/FEN", "wood"]


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("20240501_121500_AM12.wav", "12:15:00"),
        ("20240501_120000_AM_03.wav", "12:00:00"),
        ("20240501_050000_PM01.wav", "05:00:00"),
        ("2024-05-01 5.00.00 pm.wav", "17:00:00"),
        ("20240501_0500-0600.wav", "05:00:00"),
        ("20240501_050000_UTC+5.5.wav", "05:00:00"),
    ],
)
def test_what_follows_a_time_is_not_always_part_of_it(name, time):
    assert start(name) == f"2024-05-01T{time}"


def test_numbered_plots_below_a_year_are_not_taken_for_days_or_months():
    names = [
        f"2024/{plot}/202405{day}_050000.wav" for plot in ("01", "02", "05") for day in ("01", "20")
    ]
    origins = metadata.origins_of({name: Path(name) for name in names}, None, "header")
    sites = [each.site for each in origins.values()]
    assert sites == ["01", "01", "02", "02", "05", "05"]
