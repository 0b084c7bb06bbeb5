// As much of SQLite as the store needs. Values are always bound, never written into the SQL.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/id.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace gpuherd {

class Database;

// A statement in use; its rows are read with `next`. Bound strings must outlive it.
class Rows {
 public:
  Rows(const Database& database, sqlite3_stmt* statement)
      : database_(database), statement_(statement) {}
  Rows(Rows&& other) noexcept
      : database_(other.database_), statement_(std::exchange(other.statement_, nullptr)) {}
  Rows& operator=(Rows&&) = delete;
  ~Rows();

  void bind(std::string_view bytes);
  void bind(std::uint64_t number);
  void bind(std::int64_t number);
  void bind(std::uint32_t number) { bind(std::int64_t{number}); }
  void bind(std::int32_t number) { bind(std::int64_t{number}); }
  void bind(bool flag) { bind(std::int64_t{flag}); }
  void bind(std::nullopt_t nothing);
  template <class Value>
  void bind(const std::optional<Value>& value) {
    value ? bind(*value) : bind(std::nullopt);
  }
  template <class Tag>
  void bind(Id<Tag> id) {
    bind(id.value);
  }
  template <class Enum>
    requires std::is_enum_v<Enum>
  void bind(Enum value) {
    bind(static_cast<std::uint64_t>(value));
  }
  // A range takes two parameters.
  template <class Range>
    requires requires(const Range& range) {
      range.first;
      range.last;
    }
  void bind(const Range& range) {
    bind(range.first);
    bind(range.last);
  }

  template <class... Values>
  void bind_all(const Values&... values) {
    (bind(values), ...);
  }

  bool next();
  [[nodiscard]] std::uint64_t number(int column) const;
  [[nodiscard]] bool is_null(int column) const;
  template <class SomeId>
  [[nodiscard]] SomeId id(int column) const {
    return {number(column)};
  }
  [[nodiscard]] std::string_view bytes(int column) const;

 private:
  const Database& database_;
  sqlite3_stmt* statement_;
  int bound_ = 0;
};

class Database {
 public:
  explicit Database(std::string path);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database() = default;

  [[nodiscard]] const std::string& path() const { return path_; }
  void run_script(const char* sql);
  // For what loses nothing if it fails.
  void try_script(const char* sql);

  // `sql` is a literal or a static, by whose address the prepared statement is found again.
  template <class... Values>
  Rows query(const char* sql, const Values&... values) {
    Rows rows(*this, prepared(sql));
    rows.bind_all(values...);
    return rows;
  }

  template <class... Values>
  void run(const char* sql, const Values&... values) {
    query(sql, values...).next();
  }

  // The first column of the first row; 0 if there is none.
  template <class... Values>
  std::uint64_t number(const char* sql, const Values&... values) {
    Rows rows = query(sql, values...);
    return rows.next() ? rows.number(0) : 0;
  }

  // All of `work` or nothing.
  template <class Work>
  void transaction(Work work) {
    run("BEGIN");
    try {
      work();
      allocate_pages();
      run("COMMIT");
    } catch (const std::exception&) {
      // After some errors SQLite has rolled back by itself.
      try_script("ROLLBACK");
      throw;
    }
  }

  void check(int result) const;

  // Moves the write-ahead log into the database. That waits for the disk, so no commit does it.
  void checkpoint();
  [[nodiscard]] int logged_pages() const { return logged_pages_; }
  // A checkpoint after which nothing depends on the write-ahead log.
  void empty_log() { try_script("PRAGMA wal_checkpoint(TRUNCATE)"); }
  // Gives the file system back some of the room of deleted rows. Whether there may be more.
  bool shrink();
  // On a full disk even deleting needs room, so a file beside the database keeps some.
  void keep_reserve() const;
  void use_reserve();

 private:
  sqlite3_stmt* prepared(const char* sql);
  void allocate_pages();

  std::string path_;
  int logged_pages_ = 0;
  std::uint64_t allocated_pages_ = 0;
  std::shared_ptr<sqlite3> connection_;
  std::unordered_map<const char*, std::shared_ptr<sqlite3_stmt>> statements_;
};

}  // namespace gpuherd
