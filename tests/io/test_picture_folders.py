from pathlib import Path

import pandas as pd
import pytest

from dropneck.errors import DataError
from dropneck.io import read_whole


def folder_of(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    "labels",
    [
        {"cat/2.JPG": "cat", "cat/10.png": "cat", "dog/old/1.webp": "dog", "stray.jpg": None},
        {"unpacked/pets/cat/1.jpg": "cat", "unpacked/pets/dog/1.jpg": "dog"},
        {"cat/images/1.jpg": "cat", "dog/images/1.jpg": "dog"},
        {"cat/1.jpg": "cat"},
        {"0/a.png": 0, "1/a.png": 1},
    ],
)
def test_the_first_folders_that_differ_are_the_labels(tmp_path, labels):
    litter = "cat/Thumbs.db", "LICENSE.txt", "cat/._1.jpg", "__MACOSX/cat/1.jpg", ".thumbnails/1.png"
    fields = read_whole(folder_of(tmp_path, *labels, *litter)).fields
    assert list(zip(fields["file"].cells("text"), fields["label"].labels(), strict=True)) == [*labels.items()]
    assert list(fields["picture"].cells("picture")) == [tmp_path / name for name in labels]


def test_a_folder_of_splits_is_not_taken_for_two_classes(tmp_path):
    names = [f"{split}/{kind}/1.jpg" for split in ("train", "test") for kind in ("cat", "dog")]
    with pytest.raises(DataError, match="'test', 'train' hold 'cat', 'dog', so it is unclear"):
        read_whole(folder_of(tmp_path, *names))


def test_linked_folders_are_followed_once(tmp_path):
    folder_of(tmp_path, "store/1.jpg", "pets/cat/1.jpg")
    (tmp_path / "pets/dog").symlink_to(tmp_path / "store")
    (tmp_path / "pets/cat/again").symlink_to(tmp_path / "pets")
    assert list(read_whole(tmp_path / "pets").fields["file"].cells("text")) == ["cat/1.jpg", "dog/1.jpg"]


def test_a_table_s_paths_start_beside_it_or_else_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(folder_of(tmp_path, "data/photos/a.jpg", "b.jpg"))
    paths = ["photos/a.jpg", "photos\\a.jpg", "b.jpg", str(tmp_path / "b.jpg"), "", "N/A"]
    pd.DataFrame({"photo": paths, "size": 1}).to_csv("data/rows.csv", index=False)
    found = read_whole("data/rows.csv").fields["photo"].cells("picture")
    assert list(found) == [*[Path("data/photos/a.jpg")] * 2, Path("b.jpg"), tmp_path / "b.jpg", None, None]
