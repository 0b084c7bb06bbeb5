#include "gpuherd/code/frozen_copy.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "gpuherd/code/code_store.hpp"
#include "gpuherd/code/outputs.hpp"
#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// Files get their times from a clock that lags by a tick, so a write could seem older than `time`.
void await_file_clock(const timespec& time) {
  constexpr int kLongestLagMs = 20;
  timespec coarse{};
  for (int waited = 0; waited < kLongestLagMs; ++waited) {
    clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
    if (std::pair(coarse.tv_sec, coarse.tv_nsec) >= std::pair(time.tv_sec, time.tv_nsec)) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// Empty if somebody else has it, or it has gone.
Fd try_to_lock(const std::string& slot) {
  Fd lock(open(slot.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock && ((flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
               inspect(lock.get()).st_nlink == 0))
    lock.reset();
  return lock;
}

// `make` must not take a tracked output for new. Sources stay new, since what was built beside
// them may come from another snapshot's.
void keep_time_of_data(const std::string& path, const std::string& copy) {
  if (!is_source(path) && !is_config(path) && is_small_file(copy) && have_same_bytes(copy, path))
    std::filesystem::last_write_time(copy, std::filesystem::last_write_time(path));
}

// Without its manifest, what is left of it is never taken for a job's output.
void remove_slot(const std::string& slot) {
  unlink((slot + "/manifest").c_str());
  std::error_code ignored;
  std::filesystem::remove_all(slot, ignored);
}

}  // namespace

FrozenCopy::FrozenCopy(const std::string& copies, const std::string& store, const Code& code,
                       const std::string& folder) try {
  if (!file_exists(code.root)) fail("its project {} has gone", code.root);
  make_folder(copies, 0700);
  const std::string name = path_under(copies, digest(code.id + code.root).substr(0, 10));
  std::string slot;
  for (int number = 1; !lock_; ++number) {
    slot = fmt::format("{}-{}", name, number);
    make_folder(slot, 0700);
    lock_ = try_to_lock(slot);
    // A killed job's files are still in it.
    if (lock_ && file_exists(slot + "/in-use")) lock_.reset();
  }
  if (file_exists(slot + "/manifest")) {
    manifest_ = CopyManifest::load(slot);
  } else {
    check_out(slot, store, code);
  }
  manifest_.code = code;
  links_.emplace(manifest_);
  if (const std::string real = real_path(folder);
      !manifest_.folders.contains(real) && std::filesystem::is_directory(real)) {
    add_folder(real);
    manifest_.is_reusable = false;
    manifest_.save();
  }
} catch (const std::filesystem::filesystem_error& error) {
  fail("{}: {}", error.path1().string(), error.code().message());
}

void FrozenCopy::check_out(const std::string& slot, const std::string& store, const Code& code) {
  manifest_ = {.slot = slot, .store = store, .code = code, .folders = {""}};
  const std::string prefix = manifest_.prefix();
  std::filesystem::remove_all(prefix);
  unlink((slot + "/links").c_str());
  add_folder(code.root);
  CodeStore(store).check_out(code.id, prefix + code.root);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(prefix + code.root)) {
    std::string path = entry.path().string().substr(prefix.size());
    if (entry.is_symlink() || !entry.is_directory()) {
      keep_time_of_data(path, entry.path());
      manifest_.frozen[std::move(path)] = version_of(entry.path());
    } else {
      manifest_.folders.insert(std::move(path));
    }
  }
  manifest_.save();
}

void FrozenCopy::add_folder(const std::string& folder) {
  if (folder == "/" || !manifest_.folders.insert(folder).second) return;
  add_folder(parent_of(folder));
  unlink((manifest_.prefix() + folder).c_str());
  make_folder(manifest_.prefix() + folder, 0700);
}

std::vector<std::string> FrozenCopy::overwritten_files() const {
  std::vector<std::string> paths;
  for (const auto& [path, version] : manifest_.frozen) {
    if (!is_source(path) && is_overwritten(manifest_.store, path) &&
        !have_same_bytes(manifest_.prefix() + path, path))
      paths.push_back(path);
  }
  return paths;
}

void FrozenCopy::begin(std::uint64_t job, bool follows_others) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  replace_file(manifest_.in_use_mark(), fmt::format("{} {} {}", job, now.tv_sec, now.tv_nsec));
  std::set<std::string> written;
  bool has_thawed = false;
  std::vector<std::string> paths = WrittenCode(manifest_.store).within(manifest_.code.root);
  if (follows_others) std::ranges::move(overwritten_files(), std::back_inserter(paths));
  for (std::string& path : paths) {
    // Jobs keep their results and their state in files that look like configs.
    if (!follows_others && !is_config(path)) continue;
    if (manifest_.frozen.erase(path) > 0) {
      unlink((manifest_.prefix() + path).c_str());
      has_thawed = true;
    }
    has_thawed |= !is_config(path);
    written.insert(std::move(path));
  }
  if (has_thawed) {
    manifest_.is_reusable = false;
    manifest_.save();
  }
  links_->refresh(written);
  await_file_clock(now);
}

void FrozenCopy::release(bool is_untouched) {
  if (is_untouched && manifest_.is_reusable) {
    unlink(manifest_.in_use_mark().c_str());
  } else {
    remove_slot(manifest_.slot);
  }
  lock_.reset();
}

std::string FrozenCopy::path_for(const std::string& path) const {
  const std::string& root = manifest_.code.root;
  // The project's own links may lead elsewhere by now, so the path is first taken as it is.
  std::string plain = std::filesystem::path(path).lexically_normal();
  if (plain.size() > 1 && plain.ends_with('/')) plain.pop_back();
  if (plain != root && !plain.starts_with(root + "/")) plain = real_path(plain);
  const bool is_frozen = manifest_.frozen.contains(plain) ||
                         (encloses_project_ && plain.starts_with(root + "/")) ||
                         (manifest_.folders.contains(plain) && plain.starts_with(root));
  return is_frozen ? manifest_.prefix() + plain + (path.ends_with('/') ? "/" : "") : path;
}

std::string FrozenCopy::with_own_paths(std::string_view text) const {
  constexpr std::string_view kAround = " \t\n:;,=|&<>()[]{}'\"";
  const std::string& root = manifest_.code.root;
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    // The project's own path may have spaces in it.
    const std::size_t skipped = text.substr(at).starts_with(root) ? root.size() : 0;
    const std::size_t end = std::min(text.find_first_of(kAround, at + skipped), text.size());
    const std::string word(text.substr(at, end - at));
    result += word.starts_with('/') && !word.starts_with("//") ? path_for(word) : word;
    result += text.substr(end, 1);
    at = end + 1;
  }
  return result;
}

bool FrozenCopy::sweep(const std::string& copies, std::chrono::seconds idle, bool awaits_others) {
  if (!file_exists(copies)) return false;
  const Fd turn = open_file(copies + ".lock", O_RDWR | O_CREAT);
  flock(turn.get(), awaits_others ? LOCK_EX : LOCK_SH);
  for (const std::string& name : list_folder(copies)) {
    const std::string slot = path_under(copies, name);
    const Fd lock = try_to_lock(slot);
    if (!lock) continue;
    const bool was_left = file_exists(slot + "/in-use");
    if (!was_left && std::time(nullptr) - inspect(lock.get()).st_mtime < idle.count()) continue;
    try {
      if (was_left && file_exists(slot + "/manifest")) {
        const CopyManifest manifest = CopyManifest::load(slot);
        if (const std::optional<StandIns> stand_ins = StandIns::left_in(manifest)) {
          const Outbox outbox(stand_ins->outbox(), manifest.code.root);
          settle_stand_ins(*stand_ins, outbox);
          Outputs(manifest, DataLinks(manifest)).hand_to(outbox);
        } else {
          Outputs(manifest, DataLinks(manifest)).hand_back();
        }
      }
      remove_slot(slot);
    } catch (const std::exception&) {
      continue;  // It keeps the files until their folder can be written.
    }
  }
  return !list_folder(copies).empty();
}

std::optional<CopyManifest> FrozenCopy::around(const std::string& copies, const std::string& path) {
  if (!path.starts_with(copies + "/")) return std::nullopt;
  const std::string slot = path.substr(0, path.find('/', copies.size() + 1));
  return file_exists(slot + "/manifest") ? CopyManifest::load(slot) : CopyManifest{slot};
}

std::string settle_stand_ins(const StandIns& stand_ins, const Outbox& outbox) {
  return stand_ins.remove([&](const std::string& path, const std::string& added) {
    outbox.take(Outbox::kAdded, added, path);
  });
}

std::string without_prefix(std::string text, const std::string& prefix) {
  for (std::size_t at = 0; (at = text.find(prefix + "/", at)) != std::string::npos;)
    text.erase(at, prefix.size());
  return text;
}

}  // namespace gpuherd
