#include "gpuherd/hosts/file_pieces.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "gpuherd/code/copy_manifest.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// Empty unless that is a file.
Fd open_to_read(const std::string& path) {
  Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (file && !S_ISREG(inspect(file.get()).st_mode)) file.reset();
  return file;
}

}  // namespace

std::optional<FilePiece> next_piece_of_log(const std::string& path, std::uint64_t from) {
  const Fd file = open_to_read(path);
  const off_t start = file ? lseek(file.get(), static_cast<off_t>(from), SEEK_DATA) : -1;
  if (start < 0) return std::nullopt;
  const std::uint64_t bytes =
      std::min<std::uint64_t>(lseek(file.get(), start, SEEK_HOLE) - start, kPieceBytes);
  FilePiece piece{.offset = static_cast<std::uint64_t>(start),
                  .bytes = read_text_at(file.get(), bytes, start, path)};
  return piece.bytes.empty() ? std::nullopt : std::optional(std::move(piece));
}

std::optional<FilePiece> FilePieces::next(bool has_ended) {
  if (std::optional<FilePiece> piece = next_piece_of_log(places_.log, log_from_)) {
    log_from_ = piece->offset + piece->bytes.size();
    return piece;
  }
  if (std::optional<FilePiece> piece = next_of_result(has_ended)) return piece;
  try {
    if (has_ended && problem_.empty()) return next_of_outbox();
  } catch (const std::runtime_error& error) {
    problem_ = error.what();
  }
  return std::nullopt;
}

// A job may write the file anew. So a short one is always sent whole, and a long one at the end.
std::optional<FilePiece> FilePieces::next_of_result(bool has_ended) {
  const std::string version = version_of(places_.result_file);
  const bool is_last_round = has_ended && !std::exchange(is_result_final_, true);
  const Fd file = open_to_read(places_.result_file);
  const std::uint64_t size = file ? inspect(file.get()).st_size : 0;
  const bool is_new = std::exchange(result_version_, version) != version;
  const bool starts_over = (is_new && (size <= kPieceBytes / 16 || size < result_from_)) ||
                           (is_last_round && result_from_ > 0);
  if (starts_over) result_from_ = 0;
  if (!starts_over && result_from_ >= size) return std::nullopt;
  FilePiece piece{.kind = FilePiece::Kind::result, .offset = result_from_};
  if (file)
    piece.bytes = read_text_at(file.get(), std::min(kPieceBytes, size - result_from_), result_from_,
                               places_.result_file);
  result_from_ += piece.bytes.size();
  return piece;
}

std::optional<FilePiece> FilePieces::next_of_outbox() {
  const auto add_entries = [this](const std::string& folder) {
    const std::string path = path_under(places_.outbox, folder);
    std::filesystem::permissions(path, std::filesystem::perms::owner_all,
                                 std::filesystem::perm_options::add);
    for (const auto& entry : std::filesystem::directory_iterator(path))
      left_->push_back(std::filesystem::path(folder) / entry.path().filename());
  };
  if (!left_) {
    left_.emplace();
    if (file_exists(places_.outbox)) add_entries("");
  }
  while (!left_->empty()) {
    FilePiece piece{.kind = FilePiece::Kind::file, .path = left_->back(), .offset = file_from_};
    const std::string path = path_under(places_.outbox, piece.path);
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) fail_errno("cannot read {}", path);
    piece.mode = status.st_mode;
    piece.written_at = (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec;
    // Another host's is not let into a repository's own folder, so a clone's comes under another
    // name.
    const std::string own_path = piece.path;
    std::vector<std::string> names = split(piece.path, '/');
    for (std::string& name : names) name += to_lower(name) == ".git" ? ".from-host" : "";
    piece.path = join(names, "/");
    if (S_ISREG(status.st_mode)) {
      chmod(path.c_str(), status.st_mode | S_IRUSR);
      piece.bytes =
          read_text_at(open_file(path, O_RDONLY).get(),
                       std::min<std::uint64_t>(kPieceBytes, status.st_size), file_from_, path);
      file_from_ += piece.bytes.size();
      if (!piece.bytes.empty() && std::cmp_less(file_from_, status.st_size)) return piece;
    }
    file_from_ = 0;
    left_->pop_back();
    if (S_ISDIR(status.st_mode)) {
      piece.kind = FilePiece::Kind::folder;
      add_entries(own_path);
    } else if (S_ISLNK(status.st_mode)) {
      piece.kind = FilePiece::Kind::link;
      piece.bytes = read_link(path);
      if (!stays_within(piece.bytes)) {
        warnings_.push_back(
            fmt::format("made {} a link to {}, and only links into their own folder come back",
                        piece.path.substr(piece.path.find('/') + 1), piece.bytes));
        continue;
      }
    } else if (!S_ISREG(status.st_mode)) {
      continue;
    }
    return piece;
  }
  return std::nullopt;
}

bool stays_within(const std::string& path) {
  // git runs the programs that it finds in its own folder.
  return path.find('\0') == std::string::npos &&
         std::ranges::none_of(split(path, '/'), [](const std::string& name) {
           return is_among(to_lower(name), {"", "..", ".git"});
         });
}

}  // namespace gpuherd
