"""The installed tree. scripts/test-clean-debian covers the .deb and FetchContent."""

import configparser
import re
import shutil

import pytest

from herd import BUILD, gate, is_alive, until
from manual import blocks, broken_links

PROJECT = """cmake_minimum_required(VERSION 3.22)
project(user CXX)
add_executable(app app.cpp)
{linking}
add_executable(example {prefix}/share/gpuherd/examples/square_roots.cpp)
target_link_libraries(example gpuherd::client)
"""
PROGRAM = """#include <gpuherd/client/client.hpp>
using namespace std::chrono_literals;
int main() {
  const std::size_t n = 1000;
  %s
  return result.state == gpuherd::JobState::succeeded ? 0 : 1;
}
"""


@pytest.fixture
def prefix(herd):
    """Installed, and then moved."""
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("needs the build folder")
    herd.call("--install", BUILD, "--prefix", herd / "first", program="cmake")
    moved = shutil.move(herd / "first", herd / "moved")
    herd.env["PATH"] = herd.env["PATH"].replace(str(BUILD), str(moved))
    return moved


@pytest.mark.runs_kernels
def test_the_command_and_the_librarys_example_work(herd, prefix):
    herd.call("run", prefix / "share/gpuherd/configs/sweep.json", program="gpuherd")
    herd.call("run", "--call", "os:getcwd", program="gpuherd")
    herd.call("stop")
    page = prefix / "share/doc/gpuherd/docs/reference/library.md"
    (herd / "CMakeLists.txt").write_text(
        PROJECT.format(linking=blocks(page, "cmake")[0], prefix=prefix)
    )
    (herd / "app.cpp").write_text(PROGRAM % blocks(page, "cpp")[0])
    herd.call("-GNinja", "-B", "user", f"-DCMAKE_PREFIX_PATH={prefix}", program="cmake")
    herd.call("--build", "user", program="cmake")
    assert herd.call(program=herd / "user/example").stdout == "12\n"
    herd.call(program=herd / "user/app", cwd=prefix / "share/gpuherd/configs/kernels")


def test_the_manuals_links_lead_somewhere(prefix):
    assert broken_links(prefix / "share/doc/gpuherd") == []


def test_bash_completes_and_the_man_page_has_every_command_and_option(herd, prefix):
    def complete(*words):
        script = f"""source {prefix}/share/bash-completion/completions/gpuherd
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _gpuherd; echo "${{COMPREPLY[@]}}" """
        return herd.call("-c", script, "bash", "gpuherd", *words, program="bash").stdout.split()

    assert complete("bind", "--po") == ["--policy"]
    assert complete("submit", "--l") == ["--lines", "--log"]
    assert complete("logs", "--f") + complete("--v") == ["--follow", "--version"]
    assert complete("shell", "--m") == ["--memory", "--mps", "--mounts", "--model"]
    commands = complete("")
    # The agent's options are for dispatchers alone.
    typed = set(commands) - {"agent"}
    options = {option for command in typed for option in complete(command, "--")}
    manual = re.sub(r"\\(f.)?", "", (prefix / "share/man/man1/gpuherd.1").read_text())
    assert {"run", "top", "--drain"} < {*commands, *options} <= set(re.findall(r"[\w-]+", manual))


def test_zsh_completes(herd, prefix, terminal):
    if not shutil.which("zsh"):
        pytest.skip("needs zsh")
    (herd / ".zshrc").write_text(
        f"fpath+={prefix}/share/zsh/vendor-completions; autoload compinit; compinit -uD; PS1='> '"
    )
    (herd / "nightly.json").touch()
    terminal.open("ZDOTDIR=. zsh")
    terminal.shows(">")
    for typed, shown in [
        ("gpuherd c", "Remove finished jobs"),
        ("gpuherd submit --mem", "--memory"),
        ("gpuherd run nig", "run nightly.json"),
        ("gpuherd run -- sha256s", "-- sha256sum"),
    ]:
        terminal.type("C-u", typed, "Tab")
        terminal.shows(shown)


def test_the_units_dispatcher_takes_over_and_its_restart_leaves_commands_running(herd, prefix):
    """Does what systemd does with KillMode=process, while a client waits and so competes."""
    unit = configparser.ConfigParser()
    unit.read(prefix / "lib/systemd/user/gpuherd.service")
    assert unit["Service"]["KillMode"] == "process"
    program, *words = unit["Service"]["ExecStart"].split()
    waiting = herd.start("run", "--", "sh", "-c", f"{gate('a')}; exit 5")
    command = herd.await_start("a")
    for _ in range(3):
        server = herd.start(*words, program=program)
        until(lambda pid=server.pid: herd.pid() == pid)
        server.terminate()
        assert server.wait() == 0 and is_alive(command)
    herd.open_gate("a")
    assert waiting.wait() == 5
