import dataclasses
import io
import json
import pkgutil
import random
import subprocess
import sys
import tracemalloc
import zipfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from procedure_kinds import KINDS, outcome, solved_kind

import infsup
from infsup import runtime
from infsup.runtime import saving

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*/*.inf"))
STRANGE = [None, True, -1, 0, 7, 2.5, 10**12, 10**400, "text", [], [[1, 2]], {}, {"float": "nan"}, {"tuple": [3, -1]}]


@pytest.fixture(scope="module", params=KINDS)
def saved(request, tmp_path_factory):
    solution, path = solved_kind(request.param), tmp_path_factory.mktemp("saved") / "solution.npz"
    solution.save(path)
    return solution, path, KINDS[request.param][1]


def test_fields_words_and_applied_results_survive(saved):
    solution, path, data = saved
    restored = infsup.restore(path)
    assert outcome(restored, data) == outcome(solution, data)
    assert repr(restored) == repr(solution)
    restored.save(again := path.with_name("again.npz"))
    assert outcome(infsup.restore(again), data) == outcome(solution, data)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_survives(example, tmp_path):
    solution = infsup.load(example).solve()
    solution.save(tmp_path / "saved.npz")
    for name, restored in infsup.restore(tmp_path / "saved.npz").items():
        samples = solution[name].samples
        assert (restored.on(samples) if samples else restored).to_dict() == solution[name].to_dict()


def test_a_batch_gives_what_its_rows_give(saved):
    _, path, data = saved
    backwards = {name: values[::-1] for name, values in data.items()}
    for result in infsup.restore(path).values() if data else ():
        batch = result.apply(**{name: np.stack([data[name], backwards[name]]) for name in data})
        for row, alone in enumerate((result.apply(**data), result.apply(**backwards))):
            for name, value in alone.applied.items():
                assert batch.applied[name][row] == pytest.approx(value)


APPLY = """
import json, sys
from infsup.cli import main
for arguments in json.load(sys.stdin):
    main(arguments, standalone_mode=False)
unwanted = ("lark", "infsup.dsl", "cvxpy", "picos", "cvxopt", "pandas", "matplotlib", "scipy.stats", "scipy.optimize")
assert not (found := [name for name in unwanted if name in sys.modules]), found
"""


def test_the_command_applies_every_kind_without_the_parser(tmp_path):
    commands, expected = [], []
    for kind, (_, data) in KINDS.items():
        (solution := solved_kind(kind)).save(path := tmp_path / f"{kind}.npz")
        commands.append(["apply", str(path), "--json"])
        expected.append((solution.apply(**data) if data else solution).to_dict())
        for name, values in data.items():
            np.save(file := tmp_path / f"{kind}-{name}.npy", values)
            commands[-1] += ["--data", f"{name}={file}"]
    run = subprocess.run([sys.executable, "-c", APPLY], input=json.dumps(commands), capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert list(map(json.loads, run.stdout.splitlines())) == expected


def test_a_million_rows_take_only_the_memory_of_their_answer():
    result = infsup.compile("signal x in ball(8)\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x").solve()["e"]
    rows = np.ones((1_000_000, 8))
    tracemalloc.start()
    value = result.apply(y=rows).value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.allclose(value[[0, -1]], 1 / 9, rtol=1e-3)
    assert peak < 1.1 * value.nbytes


def test_no_two_records_share_a_name():
    modules = [module.name for module in pkgutil.walk_packages(runtime.__path__, "infsup.runtime.")]
    for name in [*modules, "infsup.model.operators", "infsup.backends.conic"]:
        for member in vars(import_module(name)).values() if ".files" not in name else ():
            is_own = isinstance(member, type) and member.__module__ == name
            if is_own and (dataclasses.is_dataclass(member) or member.__name__ in saving.record_types()):
                assert saving.record_types()[member.__name__] is member


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, parts, is_signed=False):
    if is_signed:
        arrays = [np.load(io.BytesIO(parts[name])) for name in parts if name.endswith(".npy")]
        parts = {**parts, "sha256": saving._digest(parts["manifest.json"], arrays)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def use(path, data):
    """Each step may refuse, but only with the library's own error."""
    with suppress(infsup.InfsupError):
        solution = infsup.restore(path)
        for result in [*solution.values(), *solution.attempt(data).values()]:
            with suppress(infsup.InfsupError):
                repr(result)
            with suppress(infsup.InfsupError):
                json.dumps(result.to_dict(), allow_nan=False)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def forged(parts, rng):
    """One value of the manifest, or one array, is replaced."""
    arrays = [name for name in parts if name.endswith(".npy")]
    if arrays and rng.random() < 0.3:
        array = np.load(io.BytesIO(parts[name := rng.choice(arrays)]))
        changed = [array.ravel()[1:], array[None], array.astype(str), array + 1j, array * 0, array + 10**6]
        np.save(file := io.BytesIO(), rng.choice([*changed, np.full(array.shape, np.nan), np.zeros((0, 2))]))
        return {**parts, name: file.getvalue()}
    found = list(places(manifest := json.loads(parts["manifest.json"])))
    (owner, key), (other, other_key) = rng.choice(found), rng.choice(found)
    owner[key] = json.loads(json.dumps(rng.choice([rng.choice(STRANGE), other[other_key]])))
    return {**parts, "manifest.json": json.dumps(manifest).encode()}


@pytest.mark.filterwarnings("error")
def test_forged_files_raise_only_our_errors(saved):
    _, path, data = saved
    parts, rng, copy = entries(path), random.Random(0), path.with_name("forged.npz")
    for _ in range(60):
        write(copy, forged(parts, rng), is_signed=True)
        use(copy, data)


def test_damage_is_refused_or_changes_nothing(saved):
    solution, path, data = saved
    whole, rng, copy = path.read_bytes(), random.Random(0), path.with_name("damaged.npz")
    for trial in range(40):
        place = rng.randrange(len(whole))
        copy.write_bytes(whole[:place] + (rng.randbytes(2) + whole[place + 2 :]) * (trial % 4 > 0))
        if trial % 4 == 1:
            write(copy, forged(entries(path), rng))
        try:
            restored = infsup.restore(copy)
        except infsup.ModelError:
            continue
        assert outcome(restored, data) == outcome(solution, data)


def test_huge_declared_sizes_deep_nesting_and_later_versions_are_refused(tmp_path):
    solved_kind("complex").save(path := tmp_path / "saved.npz")
    parts, header = entries(path), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)})
    later = json.dumps({**json.loads(parts["manifest.json"]), "version": saving.VERSION + 1})
    for name, content, message in [
        ("0.npy", header.getvalue(), "damaged"),
        ("manifest.json", "[" * 100_000, "damaged"),
        ("manifest.json", later, "upgrade infsup"),
    ]:
        write(path, {**parts, name: content})
        with pytest.raises(infsup.ModelError, match=message):
            infsup.restore(path)
