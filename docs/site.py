"""MkDocs hooks: the site's pages that are not files in this folder."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]

_MODEL = [
    *("load", "encode", "predict", "decode", "queries"),
    *("info", "kept_columns", "classes", "reference"),
]
REFERENCE: dict[str, dict[str, list[str] | None]] = {
    "Using a model": {
        "dropneck.Model": _MODEL,
        "dropneck.Predictions": None,
        "dropneck.Index": ["add", "search"],
        "dropneck.Client": ["close"],
        "dropneck.AsyncClient": ["aclose"],
        "dropneck.http.app.create_app": None,
    },
    "Training": {
        "dropneck_training.train": None,
        "dropneck_training.save": None,
        "dropneck_training.from_torch": None,
        "dropneck_training.DropBottleneck": [
            *("rate", "set_budget", "sample"),
            *("kept", "order", "drop_probabilities", "prices"),
        ],
    },
    "scikit-learn": {
        "dropneck_training.DropneckClassifier": ["fit", "predict", "predict_proba", "get_feature_names_out"],
        "dropneck_training.DropneckRegressor": ["fit", "predict", "get_feature_names_out"],
        "dropneck_training.DropBottleneckSelector": ["fit"],
    },
    "Errors and warnings": {"dropneck.errors": None},
}
"""Each section's names, with the members to show. `None` shows all the public ones."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "index.md": _from_the_root("README.md"),
        "changelog.md": _from_the_root("CHANGELOG.md"),
        "reference.md": _reference(),
        "icon.svg": (ROOT / "service/dropneck/http/static/icon.svg").read_text(encoding="utf-8"),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def _from_the_root(name: str) -> str:
    """A page at the top of the repository, with its links as they are from inside `docs`."""
    text = (ROOT / name).read_text(encoding="utf-8")
    return text.replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")


def _reference() -> str:
    parts = [
        "# Python reference",
        "This page is generated from the source. [Commands and Python](commands.md#python) has an overview, "
        "and lists [the options](commands.md#train) that `train` takes as keywords.",
    ]
    for title, names in REFERENCE.items():
        parts.append(f"## {title}")
        for name, members in names.items():
            options = f"\n    options: {{members: {members}, inherited_members: true}}" if members else ""
            parts.append(f"::: {name}{options}")
    return "\n\n".join(parts)
