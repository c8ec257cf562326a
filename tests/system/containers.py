"""Building and running the images with buildah and Linux namespaces, where no container engine runs."""

import json
import os
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

BASE = "localhost/base"

# What an engine does for `--read-only --tmpfs /tmp --volume FOLDER:MOUNT_POINT:MODE --user USER`.
_ENTER = """
root=$1 folder=$2 mount_point=$3 mode=$4 user=$5; shift 5
mkdir -p "$root$mount_point"
mount --bind -o ro "$root" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/tmp"
mount --rbind /dev "$root/dev"
mount --bind -o "$mode" "$folder" "$root$mount_point"
exec chroot --userspec="$user" --groups= "$root" env -i "$@"
"""


@dataclass(frozen=True)
class Image:
    root: Path
    config: dict

    def command(self, argv, folder, *, at="/models", mode="ro", user=None, offline=False, **variables):
        """A command that runs `argv` as process 1 on the read-only image, with the host's `folder` in it."""
        namespaces = ["--mount", "--pid", *(["--net"] if offline else [])]
        environment = [*self.config["Env"], *(f"{name}={value}" for name, value in variables.items())]
        enter = ["sh", "-ec", _ENTER, "sh", self.root, folder, at, mode, user or self.config["User"]]
        directory = f"--chdir={self.config['WorkingDir'] or '/'}"
        return ["unshare", *namespaces, "--kill-child", *enter, directory, *environment, *argv]

    def packages(self):
        return {path.name.partition("-")[0] for path in self.root.rglob("*.dist-info")}

    def size(self):
        return sum(path.lstat().st_size for path in self.root.rglob("*"))


class Store:
    """An image store in `folder`, which starts with a minimal Debian as its base image."""

    def __init__(self, folder):
        self._folder = folder
        debian = folder / "debian"
        packages = "--include=python3,python3-venv,ca-certificates"
        subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", debian], check=True)
        container = self._buildah("from", "scratch")
        self._buildah("add", "--quiet", container, debian, "/")
        self._buildah("config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
        self._buildah("commit", "--quiet", "--rm", "--format=docker", container, BASE)

    def build(self, context, target):
        tag = f"localhost/{target}"
        options = ["--isolation=chroot", "--pull=never", "--format=docker", *_host_pip_settings()]
        what = [f"--file={context}/service/Dockerfile", f"--target={target}", f"--tag={tag}", context]
        print(self._buildah("bud", *options, f"--build-arg=BASE_IMAGE={BASE}", *what))
        return self.open(tag)

    def open(self, tag):
        root = self._buildah("mount", self._buildah("from", "--pull=never", tag))
        config = json.loads(self._buildah("inspect", "--type=image", tag))["Docker"]["config"]
        return Image(Path(root), config)

    def _buildah(self, *arguments):
        store = ["--storage-driver=vfs", f"--root={self._folder}/images", f"--runroot={self._folder}/run"]
        return subprocess.check_output(["buildah", *store, *arguments], text=True).strip()


def _host_pip_settings():
    """pip in the build should trust the same certificates and find the same wheels as pip on this machine."""
    options = [f"--volume={ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"]
    if index := os.environ.get("PIP_INDEX_URL"):
        options.append(f"--build-arg=PIP_INDEX_URL={index}")
    wheels = os.environ.get("PIP_FIND_LINKS")
    if wheels and Path(wheels).is_dir():
        options += [f"--volume={wheels}:/wheels:ro", "--build-arg=PIP_FIND_LINKS=/wheels"]
    return options
