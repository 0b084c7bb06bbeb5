"""A real terminal of 80 by 24, through tmux."""

from herd import until


class Terminal:
    def __init__(self, herd):
        self.herd = herd

    def tmux(self, *words, code=0):
        return self.herd.call("-u", "-S", "tmux", *words, program="tmux", code=code).stdout

    def open(self, command):
        self.tmux("new-session", "-d", "-x", 80, "-y", 24, command)

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def shows(self, text):
        """Returns the screen once it has `text` on it."""
        return until(lambda: text in (screen := self.tmux("capture-pane", "-p")) and screen)

    def close(self):
        self.tmux("kill-server", code=None)
