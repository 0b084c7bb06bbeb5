#include "gpuherd/code/stand_ins.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <ranges>

#include "gpuherd/code/moving.hpp"
#include "gpuherd/code/source_files.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

namespace fs = std::filesystem;
using StandIn = WayBack::StandIn;

constexpr std::string_view kMark = "\x01gpuherd: the data of this file is on another host\n";
constexpr std::int64_t kPerSecond = 1'000'000'000;

std::int64_t written_at(const struct stat& status) {
  return (status.st_mtim.tv_sec * kPerSecond) + status.st_mtim.tv_nsec;
}

std::string first_bytes(const std::string& path, std::size_t count) {
  return read_text_at(open_file(path, O_RDONLY).get(), count, 0, path);
}

std::string start_of(const StandIn& file) {
  return file.contents.value_or(std::string(kMark.substr(0, file.size)));
}

// Nothing for what is neither a file nor a folder of data.
std::optional<StandIn> stand_in_for(const std::string& root, const std::string& name,
                                    bool has_contents) {
  const std::string path = path_under(root, name);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  if (S_ISDIR(status.st_mode))
    return is_software(path) ? std::nullopt : std::optional(StandIn{name, true});
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  StandIn file{name, false, static_cast<std::uint64_t>(status.st_size), written_at(status)};
  if (file.size == 0) file.contents = "";
  if (has_contents && file.size <= kMaxSentFileBytes && access(path.c_str(), R_OK) == 0)
    file.size = file.contents.emplace(first_bytes(path, file.size)).size();
  return file;
}

// It stops once it has more than `most`.
std::vector<std::string> entries_of(const std::string& root, const std::string& folder,
                                    std::size_t most) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (fs::directory_iterator entry(path_under(root, folder), unreadable);
       !unreadable && entry != fs::directory_iterator() && names.size() <= most;
       entry.increment(unreadable)) {
    const std::string name = entry->path().filename();
    if (!is_source(name) && name != ".git" && !name.starts_with(".gpuherd-"))
      names.push_back(fs::path(folder) / name);
  }
  return names;
}

// A file from each of some of those names, evenly spread.
void add_samples(const std::string& root, const std::vector<std::string>& names,
                 std::vector<StandIn>& samples) {
  constexpr std::size_t kMost = 500;
  constexpr int kDeepest = 8;
  for (std::size_t at = 0; at < names.size(); at += 1 + (names.size() / kMost)) {
    std::optional<StandIn> found = stand_in_for(root, names[at], false);
    for (int depth = 0; found && found->is_folder && depth < kDeepest; ++depth) {
      std::error_code unreadable;
      const fs::directory_iterator first(path_under(root, found->path), unreadable);
      if (first == fs::directory_iterator()) break;
      found = stand_in_for(root, found->path / first->path().filename(), false);
    }
    if (found) samples.push_back(std::move(*found));
  }
}

}  // namespace

bool is_software(const std::string& folder) {
  const std::string name = file_name_of(folder);
  return name.starts_with('.') || name == "__pycache__" || name.ends_with(".egg-info") ||
         file_exists(folder + "/pyvenv.cfg") || file_exists(folder + "/conda-meta");
}

bool is_among_outputs(const std::string& path) {
  return is_among(path.substr(0, path.find('/')),
                  {"build", "checkpoints", "ckpt", "lightning_logs", "log", "logs", "mlruns",
                   "multirun", "out", "output", "outputs", "results", "runs", "tb_logs", "wandb"});
}

ProjectData list_project_data(const std::string& root, const std::set<std::string>& named) {
  constexpr std::size_t kMostOfFolder = 10'000;
  constexpr std::size_t kMost = 30'000;
  std::map<std::string, StandIn> all;
  const auto add = [&](const std::string& name, bool has_contents) {
    std::optional<StandIn> found =
        all.contains(name) ? std::nullopt : stand_in_for(root, name, has_contents);
    if (found) all[name] = std::move(*found);
    return all.contains(name) && all[name].is_folder;
  };
  for (const std::string& path : named) {
    if (!path.starts_with(root + "/")) continue;
    for (fs::path name = path.substr(root.size() + 1); !name.empty(); name = name.parent_path())
      add(name, !is_source(path));
  }

  ProjectData data;
  std::vector<std::string> tops = entries_of(root, "", kMost);
  std::ranges::stable_sort(tops, {}, is_among_outputs);
  if (tops.size() > kMost) fail("{} has too many files to show them to another host", root);
  for (const std::string& top : tops) {
    // A part of a data set would be taken for the whole.
    const std::size_t most = std::min(kMostOfFolder, kMost - std::min(all.size(), kMost));
    std::vector<std::string> names{top};
    for (std::size_t at = 0; at < names.size() && names.size() <= most + 1; ++at) {
      if (!add(names[at], false)) continue;
      const std::string folder = names[at];
      std::ranges::move(entries_of(root, folder, most), std::back_inserter(names));
      if (names.size() <= most + 1 || is_among_outputs(top)) continue;
      data.unlisted.push_back(folder);
      add_samples(root, names, data.samples);
    }
  }
  data.stand_ins.reserve(all.size());
  for (auto& [name, one] : all) data.stand_ins.push_back(std::move(one));
  return data;
}

StandIns::StandIns(const CopyManifest& copy, const WayBack& way_back) : StandIns(copy) {
  made_.outbox = way_back.outbox;
  // These are only links.
  for (const std::string& name : way_back.hidden) {
    if (copy.folders.contains(parent_of(path_under(root_, name))))
      unlink(path_under(in_copy_, name).c_str());
  }
  std::set<std::string> own;
  for (const StandIn& one : way_back.stand_ins) {
    const std::string parent = parent_of(path_under(root_, one.path));
    if ((!copy.folders.contains(parent) && !own.contains(parent)) ||
        is_there(path_under(in_copy_, one.path)))
      continue;
    if (one.is_folder) own.insert(path_under(root_, one.path));
    made_.stand_ins.push_back(one);
  }
  replace_file(slot_ + "/stand-ins", encode(made_));
  for (const StandIn& one : made_.stand_ins)
    one.is_folder ? make_folder(path_under(in_copy_, one.path), 0777) : make_file(one);
}

std::optional<StandIns> StandIns::left_in(const CopyManifest& copy) {
  if (!file_exists(copy.slot + "/stand-ins")) return std::nullopt;
  StandIns left(copy);
  left.made_ = decode<WayBack>(read_file(copy.slot + "/stand-ins", kMaxMessageBytes));
  return left;
}

void StandIns::make_file(const StandIn& file) const {
  const std::string path = path_under(in_copy_, file.path);
  const Fd made = open_file(path, O_WRONLY | O_CREAT, file.contents ? 0666 : 0200);
  const std::string start = start_of(file);
  write_at(made.get(), std::as_bytes(std::span(start)), 0, path);
  if (ftruncate(made.get(), static_cast<off_t>(file.size)) != 0)
    fail_errno("cannot write {}", path);
  // Root can read any file, which then gets a time of access.
  const std::array<timespec, 2> times{
      {{0, 0}, {file.written_at / kPerSecond, file.written_at % kPerSecond}}};
  futimens(made.get(), times.data());
}

std::string StandIns::example() const {
  const auto found = std::ranges::find_if(
      made_.stand_ins, [](const StandIn& one) { return !one.is_folder && !one.contents; });
  return found != made_.stand_ins.end() ? found->path : "";
}

bool StandIns::has_grown(const StandIn& file) const {
  const std::string path = path_under(in_copy_, file.path);
  const std::string start = start_of(file);
  return (!file.contents || start.ends_with('\n')) && fs::file_size(path) >= file.size &&
         first_bytes(path, start.size()) == start;
}

std::string StandIns::remove_strays() const {
  std::vector<std::string> strays;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(in_copy_, fs::directory_options::skip_permission_denied)) {
    const fs::file_status status = entry.symlink_status();
    if (is_regular_file(status) && status.permissions() == fs::perms::owner_write)
      strays.push_back(entry.path());
  }
  for (const std::string& path : strays) fs::remove(path);
  return strays.empty() ? "" : strays[0].substr(in_copy_.size() + 1);
}

std::string StandIns::remove(
    const std::function<void(const std::string&, const std::string&)>& on_added) const {
  std::string used;
  bool has_lost_one = false;
  for (const auto& one : std::views::reverse(made_.stand_ins)) {
    const std::string path = path_under(in_copy_, one.path);
    struct stat status{};
    if (one.is_folder) rmdir(path.c_str());
    if (one.is_folder) continue;
    const bool is_file = lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
    const bool is_unreadable = is_file && (status.st_mode & 0777) == 0200;
    has_lost_one |= !one.contents && !is_unreadable;
    if (!is_file) continue;
    if (is_unreadable && status.st_atime != 0 && written_at(status) == one.written_at)
      used = one.path;
    if (written_at(status) == one.written_at && std::cmp_equal(status.st_size, one.size)) {
      fs::remove(path);
      continue;
    }
    if (is_unreadable)
      fs::permissions(path,
                      fs::status(parent_of(path)).permissions() & static_cast<fs::perms>(0666));
    if (!has_grown(one)) continue;
    std::ifstream whole(path, std::ios::binary);
    std::ofstream added(slot_ + "/added", std::ios::binary);
    if (std::cmp_greater(status.st_size, one.size) &&
        !(added << whole.seekg(static_cast<std::streamoff>(one.size)).rdbuf() << std::flush))
      fail("cannot write {}/added", slot_);
    on_added(path_under(root_, one.path), slot_ + "/added");
    fs::remove(path);
  }
  const std::string moved = has_lost_one ? remove_strays() : "";
  unlink((slot_ + "/stand-ins").c_str());
  return used.empty() ? moved : used;
}

}  // namespace gpuherd
