import re
import shutil

import pytest

from herd import BUILD

PROJECT = """cmake_minimum_required(VERSION 3.22)
project(user CXX)
find_package(gpuherd 0.1 REQUIRED)
add_executable(user {prefix}/share/gpuherd/examples/square_roots.cpp)
target_link_libraries(user gpuherd::client)
"""


def test_an_installed_tree_works_after_being_moved(herd):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("needs the build folder")
    herd.call("--install", BUILD, "--prefix", herd / "first", program="cmake")
    prefix = shutil.move(herd / "first", herd / "moved")
    herd.env["PATH"] = herd.env["PATH"].replace(str(BUILD), str(prefix))
    herd.call("run", prefix / "share/gpuherd/configs/sweep.json", program="gpuherd")
    herd.call("stop")

    (herd / "CMakeLists.txt").write_text(PROJECT.format(prefix=prefix))
    herd.call("-B", "user", f"-DCMAKE_PREFIX_PATH={prefix}", program="cmake")
    herd.call("--build", "user", program="cmake")
    assert herd.call(program=herd / "user/user").stdout == "12\n"

    def complete(*words):
        script = f"""source {prefix}/share/bash-completion/completions/gpuherd
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _gpuherd; echo "${{COMPREPLY[@]}}" """
        return herd.call("-c", script, "bash", "gpuherd", *words, program="bash").stdout.split()

    assert complete("bind", "--po") == ["--policy"]
    manual = set(re.findall(r"\w+", (prefix / "share/man/man1/gpuherd.1").read_text()))
    assert {"run", "top"} < set(complete("")) <= manual
