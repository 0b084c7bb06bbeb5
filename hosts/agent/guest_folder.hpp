#pragma once

#include <filesystem>

#include "gpuherd/code/code_store.hpp"
#include "gpuherd/hosts/file_pieces.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

// What a host keeps for one other queue: its code, and the files of its guests.
class GuestFolder {
 public:
  using StartTime = std::filesystem::file_time_type;

  // It belongs to the agent that was started last, since the link of an earlier one may be dead
  // without its knowing. So this ends the agent that has it, or throws if a later one has had it.
  GuestFolder(const StateFolder& state, const std::string& queue, StartTime agent_started_at);

  // Whether an agent has any of them.
  static bool is_any_taken(const StateFolder& state);

  [[nodiscard]] const std::string& instance() const { return instance_; }
  [[nodiscard]] std::string code_store() const { return code_store_in(path_); }
  // Stands for a project that this host has nothing of.
  [[nodiscard]] std::string project_for(const std::string& root) const;
  [[nodiscard]] FilePieces::Places files_of(const std::string& ticket) const;

  [[nodiscard]] std::vector<std::string> tickets() const;
  // Before it is submitted, and once more when it has been accepted.
  void note(const std::string& ticket, bool is_accepted) const;
  [[nodiscard]] bool was_accepted(const std::string& ticket) const;
  void forget(const std::string& ticket) const;
  // For files that cannot be sent. They are then not forgotten.
  void keep_files(const std::string& ticket) const;
  [[nodiscard]] std::string kept_files_of(const std::string& ticket) const {
    return path_ + "/kept-" + ticket;
  }

  // It also notes the use.
  [[nodiscard]] bool has_code(const std::string& id) const;
  void add_code(const std::string& id, std::string packed) const;
  // Only while it has no guests.
  void prune_code() const;

 private:
  std::string path_;
  Fd lock_;
  std::string instance_;
};

}  // namespace gpuherd
