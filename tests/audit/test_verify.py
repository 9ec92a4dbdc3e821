import gzip
import json
import shutil
from hashlib import sha256
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardgate.audit import AuditError
from cardgate.audit.keys import load_audit_key
from cardgate.audit.reader import scan
from cardgate.audit.verify import verify
from tests.audit.records import call, calls, rotation, started, texts, verified, write_log


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    """Line 1 is `start`, 2 to 9 are calls and 10 is `stop`."""
    state = tmp_path_factory.mktemp("honest")
    return state, write_log(state, *calls(range(8))).read_bytes().splitlines()


def check(state, lines):
    path = state / "altered.jsonl"
    path.write_bytes(b"".join(line + b"\n" for line in lines))
    return verified(state, path)


def edited(line, **changes):
    return json.dumps(json.loads(line) | changes, separators=(",", ":")).encode()


def edit(number, **changes):
    return lambda old: [edited(x, **changes) if n == number else x for n, x in enumerate(old, 1)]


def order(*numbers):
    return lambda old: [old[number - 1] for number in numbers]


def rechained(lines):
    new = lines[:1]
    for line in lines[1:]:
        new.append(edited(line, seq=len(new), prev=sha256(new[-1]).hexdigest()))
    return new


def after(line):
    return edited(
        line, event="call", seq=json.loads(line)["seq"] + 1, prev=sha256(line).hexdigest()
    )


TAMPERING = {
    "a field": (edit(5, verdict="block"), [5], "edited"),
    "two records": (lambda old: edit(5, url="x")(edit(6, url="x")(old)), [5, 6], "edited"),
    "the last call": (edit(9, verdict="block"), [9], "edited"),
    "a prev": (edit(5, prev="0" * 64), [5], "edited"),
    "a seq": (edit(5, seq=40), [5], "edited"),
    "a writer": (edit(5, writer="f" * 16), [5, 6], "edited"),
    "start": (edit(1, pid=1), [1, 1], "edited"),
    "stop": (edit(10, time="2020-01-01T00:00:00.000Z"), [10], "edited"),
    "one removed": (order(1, 2, 3, 4, 6, 7, 8, 9, 10), [5], "lacks record 4"),
    "the last call removed": (order(*range(1, 9), 10), [9], "lacks record 8"),
    "the head removed": (order(*range(4, 11)), [1], "head of a chain was removed"),
    "all but stop removed": (order(10), [1], "head of a chain was removed"),
    "two swapped": (order(1, 2, 3, 5, 4, 6, 7, 8, 9, 10), [4, 6], "reordered"),
    "one moved down": (order(1, 2, 4, 5, 6, 7, 3, 8, 9, 10), [3, 7], "moved"),
    "one doubled": (order(1, 2, 3, 3, *range(4, 11)), [4], "duplicate of line 3"),
    "one replayed": (order(*range(1, 8), 2, 8, 9, 10), [8], "repeated"),
    "stop doubled": (order(*range(1, 11), 10), [11], "duplicate"),
    "one inserted": (lambda old: [*old[:4], after(old[3]), *old[4:]], [5], "inserted"),
    "one after stop": (lambda old: [*old, after(old[-1])], [11], "had stopped"),
    "a new writer": (lambda old: [*old, edited(old[1], writer="e", seq=0)], [11], "no start"),
    "other text": (lambda old: [*old[:4], b"all is well", *old[4:]], [5], "not a record"),
    "rechained": (lambda old: rechained(edit(5, url="x")(old)), [10], "from line 2 on"),
    "rechained without one": (lambda old: rechained(old[:4] + old[5:]), [9], "forged"),
    "an unsigned rotation": (
        lambda old: [edited(old[4], event="checkpoint", resumes="rotated"), *old[5:]],
        [1, 1],
        "no signature",
    ),
    "everything removed": (order(), [1], "no record"),
}


@pytest.mark.parametrize(("tamper", "lines", "words"), TAMPERING.values(), ids=TAMPERING)
def test_tampering_is_reported_with_its_line(honest, tamper, lines, words):
    state, original = honest
    faults = check(state, tamper(original)).faults.kept
    assert [fault.line for fault in faults] == lines
    assert words in faults[0].text


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.integers(0, 9), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_no_changed_byte_leaves_a_log_both_sound_and_closed(honest, number, place, flip):
    state, original = honest
    line = bytearray(original[number])
    line[int(place * len(line))] ^= flip
    outcome = check(state, [*original[:number], bytes(line), *original[number + 1 :]])
    # The last line can be made to look torn, which is the same as cutting it off.
    assert outcome.faults.count or (number == 9 and outcome.unsealed == 8)


def test_a_line_torn_anywhere_is_a_crash_and_not_a_fault(honest):
    state, original = honest
    last = edited(original[5], tenant='\n"é😀', duration=-1.5e-7, details=[{"code": None}])
    for size in range(1, len(last)):
        outcome = check(state, [*original[:5], last[:size]])
        assert (outcome.faults.count, outcome.unsealed) == (0, 4), last[:size]


@pytest.mark.parametrize("size", [3, 10, 200])
async def test_records_after_a_torn_one_are_found(tmp_path, size):
    survivor, path = started(tmp_path), tmp_path / "audit.jsonl"
    fragment = path.read_bytes()[:size]
    for resume in (lambda: survivor.write("call", call()), lambda: started(tmp_path).close()):
        with path.open("ab") as file:
            file.write(fragment)
        resume()
    survivor.close()
    outcome = verified(tmp_path)
    assert (outcome.faults.count, outcome.records, outcome.limits.count) == (0, 5, 2)


def test_a_record_that_is_being_written_is_not_read_as_two_lines(honest, tmp_path):
    first, second, *_ = honest[1]
    path = tmp_path / "live"
    path.write_bytes(first + b"\n" + second[:100])
    pieces = scan(path)
    assert [next(pieces)[1] for _ in range(2)] == [first, second[:100]]
    with path.open("ab") as file:
        file.write(second[100:] + b"\n")
    assert list(pieces) == []


def test_a_cut_off_end_is_reported_with_its_unsealed_records(honest):
    state, original = honest
    outcome = check(state, original[:6])
    assert outcome.faults.count == 0
    assert "Unsealed records: 5, from line 2 on" in texts(outcome.limits)[0]


@pytest.mark.parametrize("kept", [0, 3, 5])
def test_a_restart_vouches_for_the_run_before_it(tmp_path, kept):
    write_log(tmp_path, *calls(range(4)))
    lines = write_log(tmp_path, *calls([4])).read_bytes().splitlines()
    assert check(tmp_path, lines).faults.count == 0
    (fault,) = check(tmp_path, lines[:kept] + lines[6:]).faults.kept
    assert (fault.line, "records were removed" in fault.text) == (kept + 1, True)


def test_a_log_made_anew_under_another_key_fails(honest, tmp_path):
    (fault,) = verify([honest[0] / "audit.jsonl"], [load_audit_key(tmp_path, None)]).faults.kept
    assert (fault.line, fault.text[:9]) == (1, "wrong key")


@pytest.fixture
def rotated(tmp_path):
    """An earlier run, and then one that spans three files."""
    files = [tmp_path / name for name in ("audit.jsonl.2", "audit.jsonl.1", "audit.jsonl")]
    write_log(tmp_path)
    write_log(
        tmp_path, *calls([0, 1]), rotation(files[0]), *calls([2]), rotation(files[1]), *calls([3])
    )
    return files


def test_rotated_files_verify_in_any_order_or_joined(tmp_path, rotated):
    joined = tmp_path / "joined"
    for files in permutations(rotated):
        joined.write_bytes(b"".join(file.read_bytes() for file in files))
        for outcome in (verified(tmp_path, *files), verified(tmp_path, joined)):
            assert (texts(outcome.faults), texts(outcome.limits)) == ([], [])


def test_one_rotated_file_verifies_and_says_what_it_leaves_unproven(tmp_path, rotated):
    outcome = verified(tmp_path, rotated[1])
    before, later = texts(outcome.limits)
    assert (outcome.faults.count, outcome.unsealed) == (0, 0)
    assert "Nothing is proven about its records 0 to 3" in before
    assert "went on in another file" in later


@pytest.mark.parametrize(
    ("number", "kept", "words"),
    [
        (1, slice(0), "a file is missing"),
        (1, slice(1, None), "lacks record 4"),
        (1, slice(-1), "lacks record 6"),
        (0, slice(2), "removed from the file before"),
        (0, slice(3, None), "head of a chain was removed"),
    ],
)
def test_a_removal_does_not_pass_as_a_rotation(tmp_path, rotated, number, kept, words):
    rotated[number].write_bytes(b"".join(rotated[number].read_bytes().splitlines(True)[kept]))
    (fault,) = texts(verified(tmp_path, *rotated).faults)
    assert words in fault


def test_a_file_given_twice_is_read_once_but_a_copy_is_a_duplicate(tmp_path):
    path = write_log(tmp_path, *calls([0]))
    assert verified(tmp_path, path, path).faults.count == 0
    assert verified(tmp_path, path, Path(shutil.copy(path, tmp_path / "copy"))).faults.count == 1


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("windows", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")),
        ("spaced", lambda data: data.replace(b"\n", b"\n\n")),
        ("unended", bytes.rstrip),
        ("packed.gz", gzip.compress),
    ],
)
def test_a_log_verifies_however_it_was_saved(honest, name, save):
    state, _ = honest
    (state / name).write_bytes(save((state / "audit.jsonl").read_bytes()))
    outcome = verified(state, state / name)
    assert (outcome.faults.count, outcome.limits.count, outcome.records) == (0, 0, 10)


def test_a_later_format_is_refused_by_name(honest):
    with pytest.raises(AuditError, match="not 2; upgrade"):
        check(honest[0], edit(1, format=2)(honest[1]))


def test_a_stored_log_of_format_1_still_verifies():
    stored = Path(__file__).parent / "format-1"
    outcome = verified(stored, *stored.glob("audit.jsonl*"))
    assert (outcome.faults.count, outcome.limits.count, outcome.records) == (0, 0, 6)
