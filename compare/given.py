"""Other people's charts and folders, from `trees/` beside the rivals."""

import yaml

from compare.trees import released
from compare.trial import Step


def _commits(folder):
    """Each document of NAME.yaml, beside the folder, is one commit's settings."""
    file = folder.with_name(f"{folder.name}.yaml")
    return list(yaml.safe_load_all(file.read_text())) if file.exists() else [{}]


def _step(rival, files, commit):
    values, how = commit.get("values", {}), {"is_later": commit.get("later", False), "is_real": True}
    how |= {name: tuple(commit.get(rival, {}).get(name, ())) for name in ("listed", "adopted")}
    if rival == "argo":
        source = {"helm": {"valuesObject": values}} if "Chart.yaml" in files else {}
        return Step(files, {"source": source, "options": commit.get("syncOptions", [])}, **how)
    return Step(released(files, values=values) if "Chart.yaml" in files else files, **how)


def given_trees(rival, rivals):
    trees = {}
    for folder in sorted(each for each in rivals.glob("trees/*") if each.is_dir()):
        files = {
            str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()
        }
        trees[folder.name] = [_step(rival, files, commit) for commit in _commits(folder)]
    return trees
