#include "gpuherd/hosts/head/inbox.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "gpuherd/code/outbox.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/file_pieces.hpp"
#include "gpuherd/model/jobs/log_file.hpp"

namespace gpuherd {
namespace {

namespace fs = std::filesystem;

void write_text(const Fd& file, std::string_view text, std::uint64_t offset,
                const std::string& name) {
  write_at(file.get(), std::as_bytes(std::span(text)), offset, name);
}

}  // namespace

Inbox::Inbox(Places places) : places_(std::move(places)) {
  if (const std::string mark = places_.staging + ".log-bytes"; file_exists(mark))
    taken_ = parse_digits(read_file(mark, kKiB)).value_or(0);
}

void Inbox::take(const FilePiece& piece) {
  const std::scoped_lock turn(turn_);
  if (piece.offset > INT64_MAX / 2) fail("its agent has sent a piece of no file");
  const bool is_output = piece.kind >= FilePiece::Kind::file;
  if (is_output) check_path(piece);
  try {
    if (piece.kind == FilePiece::Kind::log) add_to_log(piece);
    if (piece.kind == FilePiece::Kind::result) replace_result(piece);
    // An earlier dispatcher may have delivered them.
    if (is_output && problem_.empty() && !file_exists(places_.staging + ".delivered")) stage(piece);
  } catch (const std::runtime_error& error) {
    (is_output ? problem_ : log_problem_) = error.what();
    // The queue needs the room.
    if (std::error_code ignored; is_output) fs::remove_all(places_.staging, ignored);
  }
}

void Inbox::add_to_log(const FilePiece& piece) {
  const std::uint64_t end = piece.offset + piece.bytes.size();
  if (end <= taken_) return;
  std::string text = piece.bytes.substr(taken_ - std::min<std::uint64_t>(taken_, piece.offset));
  if (!places_.label.empty()) {
    std::vector<std::string> lines = split(open_line_ + text, '\n');
    open_line_ = lines.back().size() < kPieceBytes ? lines.back() : "";
    if (open_line_ == lines.back()) lines.pop_back();
    text.clear();
    for (const std::string& line : lines) text += places_.label + line + '\n';
  }
  write_log(text);
  taken_ = end;
  make_folder(parent_of(places_.staging), 0700);
  write_text(open_file(places_.staging + ".log-bytes", O_WRONLY | O_CREAT),
             std::to_string(end - open_line_.size()), 0, places_.staging);
}

void Inbox::write_log(std::string_view text) try {
  const bool is_new = !file_exists(places_.log);
  if (is_new && places_.is_users_log) make_folder(parent_of(places_.log), 0777 & ~places_.umask);
  const Fd file = open_file(places_.log, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK);
  if (is_new && places_.is_users_log) fchmod(file.get(), 0666 & ~places_.umask);
  if (taken_ == 0 && places_.label.empty() && inspect(file.get()).st_size > 0) {
    // Ids start over when a queue is lost, and then this is some other job's output.
    if (places_.heading.empty()) std::ignore = ftruncate(file.get(), 0);
    write_text(file, places_.heading, 0, places_.log);
  }
  write_text(file, text, 0, places_.log);
  if (!places_.is_users_log) trim_log(file.get(), places_.most_log_bytes);
} catch (const Error& error) {
  log_problem_ = error.what();
}

void Inbox::replace_result(const FilePiece& piece) const {
  if (places_.result_file.empty()) return;
  if (piece.offset == 0 && piece.bytes.empty()) {
    unlink(places_.result_file.c_str());
  } else if (piece.offset == 0) {
    replace_file(places_.result_file, piece.bytes);
  } else {
    write_text(open_file(places_.result_file, O_WRONLY | O_CREAT), piece.bytes, piece.offset,
               places_.result_file);
  }
}

void Inbox::check_path(const FilePiece& piece) const {
  const std::string part = split(piece.path, '/').front();
  if (!places_.origin || !stays_within(piece.path) ||
      !is_among(part, {Outbox::kOwn, Outbox::kAdded, Outbox::kKept}) ||
      (piece.kind == FilePiece::Kind::link && (part == piece.path || !stays_within(piece.bytes))))
    fail("its agent has sent a file that is not its job's");
}

void Inbox::stage(const FilePiece& piece) {
  make_folder(places_.staging, 0700);
  has_staged_ = true;
  const std::string path = path_under(places_.staging, piece.path);
  const auto mode = static_cast<fs::perms>(piece.mode & 0777);
  if (piece.kind == FilePiece::Kind::folder) {
    fs::create_directory(path);
    fs::permissions(path, mode | fs::perms::owner_all);
    return;
  }
  if (piece.offset == 0) fs::remove(path);
  if (piece.kind == FilePiece::Kind::link) return fs::create_symlink(piece.bytes, path);
  const Fd file = open_file(path, O_WRONLY | O_CREAT | O_NOFOLLOW);
  write_text(file, piece.bytes, piece.offset, path);
  fchmod(file.get(), (piece.mode & 0777) | 0600);
  constexpr std::int64_t kPerSecond = 1'000'000'000;
  const std::array<timespec, 2> times{
      {{0, UTIME_OMIT}, {piece.written_at / kPerSecond, piece.written_at % kPerSecond}}};
  futimens(file.get(), times.data());
}

Inbox::Delivery Inbox::deliver(bool has_all_files) {
  const std::scoped_lock turn(turn_);
  Delivery delivery;
  if (!open_line_.empty()) write_log(places_.label + std::exchange(open_line_, {}) + '\n');
  // A job that prints nothing has a log too.
  if (taken_ == 0 && (places_.is_users_log || places_.heading.empty())) write_log("");
  if (struct stat status{}; !places_.is_users_log && stat(places_.log.c_str(), &status) == 0)
    delivery.log_bytes = std::min<std::uint64_t>(status.st_size, places_.most_log_bytes);
  if (!log_problem_.empty() && places_.is_users_log)
    delivery.problem = "cannot write its log: " + log_problem_;
  if (!log_problem_.empty() && !places_.is_users_log)
    delivery.warnings.push_back("lost some of its output: " + log_problem_);
  if (!has_staged_ || !has_all_files || !problem_.empty()) return delivery;
  try {
    // The host removes its own once the outcome is stored.
    if (syncfs(open_file(places_.staging, O_RDONLY).get()) != 0)
      fail_errno("cannot write {}", places_.staging);
    Arrivals arrivals(*places_.origin);
    std::ranges::move(arrivals.deliver(places_.staging), std::back_inserter(delivery.warnings));
    delivery.renames = arrivals.renames();
    std::ignore = symlink(".", (places_.staging + ".delivered").c_str());
  } catch (const Error& error) {
    const std::string kept = places_.staging + ".kept";
    rename(places_.staging.c_str(), kept.c_str());
    delivery.problem = fmt::format("its files cannot be moved into the project: {}; they are in {}",
                                   error.what(), kept);
  }
  return delivery;
}

void Inbox::remove() {
  const std::scoped_lock turn(turn_);
  std::error_code ignored;
  fs::remove_all(places_.staging, ignored);
  for (const char* ending : {".log-bytes", ".delivered", ".log", ".ended"})
    unlink((places_.staging + ending).c_str());
}

}  // namespace gpuherd
