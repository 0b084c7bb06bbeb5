#include "gpuherd/code/code_store.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>

#include "gpuherd/code/git.hpp"
#include "gpuherd/code/written_code.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

Fd locked(const std::string& path, int how) {
  Fd lock = open_file(path, O_RDWR | O_CREAT);
  // Some shared file systems have no locks, which is no reason to refuse.
  while (flock(lock.get(), how) != 0 && errno == EINTR) continue;
  return lock;
}

ToolCall with_files(ToolCall call, const std::string& index, const std::string& folder) {
  call.environment.set("GIT_INDEX_FILE", index);
  call.environment.set("GIT_WORK_TREE", folder);
  call.folder = folder;
  return call;
}

}  // namespace

void CodeStore::create() const {
  if (file_exists(path_ + "/HEAD")) return;
  const Fd turn = locked(path_ + ".new", LOCK_EX);
  if (file_exists(path_ + "/HEAD")) return;
  for (const char* folder : {"", "/objects", "/refs", "/info", "/indexes"})
    make_folder(path_ + folder, 0700);
  // A file is stored as its bytes are, whatever the project's .gitattributes says.
  replace_file(path_ + "/info/attributes", "* -text -filter -ident -working-tree-encoding\n",
               Flush::yes);
  replace_file(path_ + "/config", "[core]\n\tcompression = 1\n\tfsyncMethod = batch\n", Flush::yes);
  replace_file(path_ + "/HEAD", "ref: refs/heads/none\n", Flush::yes);
}

SourceFiles CodeStore::list(const std::string& root, const std::set<std::string>& named) const {
  return list_sources(root, parent_of(path_), named);
}

Code CodeStore::store(const std::string& root, const SourceFiles& sources, bool fsync) const {
  make_folder(parent_of(path_), 0700);
  const Fd in_use = locked(path_ + ".lock", LOCK_SH);
  create();
  const std::string index = path_ + "/indexes/" + digest(root);
  const Fd own_index = locked(index + ".use", LOCK_EX);
  // A git that was killed leaves this behind.
  unlink((index + ".lock").c_str());
  const auto git = [&](std::vector<std::string> words, std::string input = "") {
    words.insert(words.begin(),
                 {"-c", fsync ? "core.fsync=loose-object,index" : "core.fsync=none"});
    ToolCall call = with_files(git_in_store(path_, std::move(words)), index, root);
    call.input = std::move(input);
    return run_tool(call);
  };
  try {
    std::vector<std::string> gone = split_at_zeros(git({"ls-files", "-z"}));
    std::erase_if(gone, [&](const std::string& path) { return sources.files.contains(path); });
    if (!gone.empty())
      git({"update-index", "--force-remove", "-z", "--stdin"}, joined_with_zeros(gone));
    git({"update-index", "--add", "--remove", "-z", "--stdin"}, joined_with_zeros(sources.files));
    return {.id = std::string(trim(git({"write-tree"}))),
            .commit = sources.commit,
            .modified = sources.has_changes || !sources.new_configs.empty(),
            .root = root};
  } catch (const Error&) {
    // It is only a cache, and may be what is wrong.
    unlink(index.c_str());
    throw;
  }
}

void CodeStore::check_out(const std::string& id, const std::string& folder) const {
  make_folder(folder, 0700);
  const std::string index = folder + "/.gpuherd-index";
  for (const auto& words : {std::vector<std::string>{"read-tree", id}, {"checkout-index", "--all"}})
    run_tool(with_files(git_in_store(path_, words), index, folder));
  unlink(index.c_str());
}

std::string CodeStore::read(const std::string& id, const std::string& path) const {
  return run_tool(git_in_store(path_, {"cat-file", "blob", id + ":" + path}));
}

std::vector<CodeStore::Change> CodeStore::changes(const std::string& from,
                                                  const std::string& to) const {
  const std::vector<std::string> words = split_at_zeros(
      run_tool(git_in_store(path_, {"diff-tree", "-r", "-z", "--name-status", from, to})));
  std::vector<Change> changes;
  for (std::size_t at = 0; at + 1 < words.size(); at += 2)
    changes.push_back({words[at][0], words[at + 1]});
  return changes;
}

std::string CodeStore::patch(const std::string& from, const std::string& to) const {
  return run_tool(
      git_in_store(path_, {"-c", "core.quotePath=false", "diff-tree", "-r", "--patch", from, to}));
}

std::set<std::string> CodeStore::files_of(const std::string& id) const {
  const std::vector<std::string> paths =
      split_at_zeros(run_tool(git_in_store(path_, {"ls-tree", "-r", "-z", "--name-only", id})));
  return {paths.begin(), paths.end()};
}

std::string CodeStore::pack(const std::string& id) const {
  ToolCall call =
      git_in_store(path_, {"pack-objects", "--quiet", "--revs", "--window=0", "--stdout"});
  call.input = id + '\n';
  return run_tool(call);
}

void CodeStore::unpack(std::string packed) const {
  create();
  ToolCall call = git_in_store(path_, {"-c", "core.fsync=loose-object", "unpack-objects", "-q"});
  call.input = std::move(packed);
  run_tool(call);
}

Fd CodeStore::try_to_lock() const {
  Fd lock = open_file(path_ + ".lock", O_RDWR | O_CREAT);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) lock.reset();
  return lock;
}

void CodeStore::prune(const std::vector<std::string>& ids) const {
  std::error_code absent;
  if (ids.empty()) {
    unlink((path_ + "/HEAD").c_str());
    std::filesystem::remove_all(path_, absent);
    return;
  }
  forget_removed_files(path_);
  // They name objects that are about to go.
  for (const std::string& index : list_folder(path_ + "/indexes"))
    unlink(path_under(path_ + "/indexes", index).c_str());
  std::string references;
  for (const std::string& id : ids) references += fmt::format("{0} refs/code/{0}\n", id);
  replace_file(path_ + "/packed-refs", references);
  run_tool(git_in_store(path_, {"prune", "--expire=now"}));
}

}  // namespace gpuherd
