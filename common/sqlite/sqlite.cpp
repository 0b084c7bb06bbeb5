#include "gpuherd/common/sqlite/sqlite.hpp"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

Rows::~Rows() {
  sqlite3_reset(statement_);
}

void Rows::bind(std::string_view bytes) {
  database_.check(sqlite3_bind_blob64(statement_, ++bound_, bytes.empty() ? "" : bytes.data(),
                                      bytes.size(), nullptr));
}

void Rows::bind(std::uint64_t number) {
  bind(static_cast<std::int64_t>(std::min<std::uint64_t>(number, INT64_MAX)));
}

void Rows::bind(std::int64_t number) {
  database_.check(sqlite3_bind_int64(statement_, ++bound_, number));
}

void Rows::bind(std::nullopt_t /*nothing*/) {
  database_.check(sqlite3_bind_null(statement_, ++bound_));
}

bool Rows::is_null(int column) const {
  return sqlite3_column_type(statement_, column) == SQLITE_NULL;
}

bool Rows::next() {
  const int result = sqlite3_step(statement_);
  database_.check(result);
  return result == SQLITE_ROW;
}

std::uint64_t Rows::number(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view Rows::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

Database::Database(std::string path) : path_(std::move(path)) {
  // Counting its memory would take a lock for every allocation. Only the first call has an effect.
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  sqlite3* connection = nullptr;
  const int result =
      sqlite3_open_v2(path_.c_str(), &connection,
                      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  connection_.reset(connection, sqlite3_close_v2);
  check(result);
  // Without it, SQLite allocates nothing ahead.
  int chunk_bytes = 64 * kKiB;
  sqlite3_file_control(connection, "main", SQLITE_FCNTL_CHUNK_SIZE, &chunk_bytes);
  sqlite3_wal_hook(
      connection,
      [](void* logged_pages, sqlite3* /*connection*/, const char* /*name*/, int pages) {
        *static_cast<int*>(logged_pages) = pages;
        return SQLITE_OK;
      },
      &logged_pages_);
}

void Database::checkpoint() {
  // One that fails loses nothing, and is due again after the next commit.
  if (std::exchange(logged_pages_, 0) == 0) return;
  sqlite3_wal_checkpoint(connection_.get(), nullptr);
  sqlite3_db_release_memory(connection_.get());
}

// Before each commit, so that a checkpoint never needs room. On a full disk, a log that cannot be
// emptied would block every change.
void Database::allocate_pages() {
  const std::uint64_t pages = number("PRAGMA page_count");
  if (pages > allocated_pages_) {
    auto bytes =
        static_cast<sqlite3_int64>(pages) * static_cast<sqlite3_int64>(number("PRAGMA page_size"));
    if (sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_SIZE_HINT, &bytes) !=
        SQLITE_OK)
      throw Shortage(
          fmt::format("cannot use the queue {}: {}", path_, sqlite3_errstr(SQLITE_FULL)));
  }
  allocated_pages_ = pages;
}

bool Database::shrink() {
  const std::uint64_t free_pages = number("PRAGMA freelist_count");
  constexpr std::uint64_t kPagesPerStep = 100;
  const auto shrinks = [&] {
    try_script(fmt::format("PRAGMA incremental_vacuum({})", kPagesPerStep).c_str());
    return number("PRAGMA freelist_count") < free_pages;
  };
  allocated_pages_ = 0;
  // A checkpoint cuts the file short, and to cut off much at once takes long.
  constexpr std::uint64_t kPagesPerCut = 1000;
  if (free_pages % kPagesPerCut < kPagesPerStep) checkpoint();
  if (free_pages > 0) {
    if (shrinks()) return true;
    use_reserve();
    if (shrinks()) return true;
  }
  empty_log();
  keep_reserve();
  return false;
}

void Database::keep_reserve() const {
  const Fd reserve(open((path_ + "-reserve").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (reserve) posix_fallocate(reserve.get(), 0, kMiB);
}

void Database::use_reserve() {
  unlink((path_ + "-reserve").c_str());
  sqlite3_wal_checkpoint(connection_.get(), nullptr);
}

void Database::check(int result) const {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB) {
    fail(
        "the queue {} is damaged ({}); `sqlite3 queue.db .recover` may save its jobs, and moving "
        "it away starts an empty one",
        path_, sqlite3_errmsg(connection_.get()));
  }
  const int cause = sqlite3_system_errno(connection_.get());
  const bool has_cause = (result == SQLITE_IOERR || result == SQLITE_CANTOPEN) && cause != 0;
  const std::string problem =
      fmt::format("cannot use the queue {}: {}", path_,
                  has_cause ? errno_text(cause) : sqlite3_errmsg(connection_.get()));
  if (result == SQLITE_FULL || result == SQLITE_IOERR) throw Shortage(problem);
  throw Error(problem);
}

void Database::run_script(const char* sql) {
  check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

sqlite3_stmt* Database::prepared(const char* sql) {
  std::shared_ptr<sqlite3_stmt>& statement = statements_[sql];
  if (!statement) {
    sqlite3_stmt* fresh = nullptr;
    check(
        sqlite3_prepare_v3(connection_.get(), sql, -1, SQLITE_PREPARE_PERSISTENT, &fresh, nullptr));
    statement.reset(fresh, sqlite3_finalize);
  }
  return statement.get();
}

void Database::try_script(const char* sql) {
  sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr);
}

}  // namespace gpuherd
