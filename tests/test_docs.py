"""The manual's examples run as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.overrides_parser import OverridesParser

import certtrain
from certtrain.cli.app import for_hydra
from certtrain.models import mlp
from certtrain.settings import CONFIG_DIR

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = re.compile(
    r"^(?: *|\w.* )(?:certtrain-|scripts/)(train|certify)(?:\.py)? (.*)", re.MULTILINE
)


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/properties.md", "docs/rules.md"]
)
def test_python_examples(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["report"].counts()["errors"] == 0


def test_property_example(tmp_path):
    (tmp_path / "rule.yaml").write_text(blocks("docs/properties.md", "yaml")[0])
    model, x = mlp((4,), 10), torch.rand(2, 4)
    report = certtrain.certify(model, x, torch.tensor([0, 1]), property=tmp_path / "rule.yaml")
    assert [verdict.answer for verdict in report.verdicts] == ["NO", "YES"]
    assert report.settings["eps"] == 0.05


def sweep_jobs(overrides):
    """Enough jobs for each swept choice to occur once."""
    columns = [
        [f"{each.get_key_element()}={value}" for value in each.sweep_string_iterator()]
        if each.is_discrete_sweep()
        else [re.sub(r"interval\((.*),.*", r"\1", each.input_line)]
        for each in OverridesParser.create().parse_overrides(overrides)
    ]
    jobs = range(max(map(len, columns), default=1))
    return [[column[job % len(column)] for column in columns] for job in jobs]


def test_every_command_in_the_manual_and_the_help_composes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in blocks("docs/configs.md", "yaml"):
        (path := Path(re.search(r"# (mine/\S+)", text)[1])).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(text)
    texts = re.findall(r"```bash\n(.*?)```", "".join(p.read_text() for p in PAGES), re.DOTALL)
    texts += [(CONFIG_DIR / f"{name}.yaml").read_text() for name in ("train", "certify")]
    commands = set(COMMAND.findall("".join(texts)))
    assert len(commands) > 40
    shutil.copytree(CONFIG_DIR, "mine", dirs_exist_ok=True)
    with initialize_config_dir(str(tmp_path / "mine"), version_base="1.3"):
        for name, line in commands:
            words = [for_hydra(w, name) for w in shlex.split(line.replace("NAME", "dl2"), True)]
            given = get_args_parser().parse_args(words)
            for job in sweep_jobs(given.overrides) if given.multirun else [given.overrides]:
                config = compose(given.config_name or name, job)
                assert ("trainer" in config) == (name == "train"), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
