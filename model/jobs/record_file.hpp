// The file through which a keeper's work outlives the dispatcher that ordered it.
//
// Its first lock is taken before the keeper is spawned and lasts as long as the keeper. The second
// makes "check that I am still wanted, then note the start" one step, so that a new dispatcher
// either sees a command as started or knows that it never will be.
#pragma once

#include <optional>
#include <string>

#include "gpuherd/common/posix/fd.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

class RecordFile {
 public:
  // Locked, and with all its space, so that a full disk cannot keep an outcome from being noted.
  static RecordFile create(const std::string& path);
  explicit RecordFile(Fd file) : file_(std::move(file)) {}

  [[nodiscard]] int fd() const { return file_.get(); }

  // For the keeper. False if it has been dismissed and must not start the command.
  [[nodiscard]] bool note_start(const KeeperRecord& record) const;
  void write(const KeeperRecord& record) const;

  // For a dispatcher, on a descriptor of its own.
  void dismiss_keeper() const;
  [[nodiscard]] bool keeper_lives() const;
  [[nodiscard]] bool is_whole() const;
  // Nothing if no command was ever started. Throws if the record is damaged.
  [[nodiscard]] std::optional<KeeperRecord> read() const;

 private:
  Fd file_;
};

}  // namespace gpuherd
