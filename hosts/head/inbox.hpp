#pragma once

#include <atomic>
#include <mutex>

#include "gpuherd/code/arrivals.hpp"
#include "gpuherd/hosts/host_protocol.hpp"

namespace gpuherd {

// Where the log, the result and the files of one guest arrive. It may block, and may be used from
// any thread. A host decides on no path outside the folder that is staged here.
class Inbox {
 public:
  struct Places {
    std::string staging;
    std::string log;
    bool is_users_log = false;
    std::uint32_t umask = 022;
    std::uint64_t most_log_bytes = 0;
    std::string heading;  // before the output, if the log has some already; empty to begin it anew
    std::string label;    // before each line, of a job on several hosts
    std::string result_file;                 // empty if its result does not count
    std::optional<Arrivals::Origin> origin;  // of a snapshot
  };
  struct Delivery {
    std::vector<std::string> warnings;
    std::string problem;
    Renames renames;
    std::uint64_t log_bytes = 0;
  };

  explicit Inbox(Places places);

  // Also what an earlier dispatcher has taken.
  [[nodiscard]] std::uint64_t log_bytes_taken() const { return taken_; }
  // Throws if it makes no sense.
  void take(const FilePiece& piece);
  // Why its files could not be taken. Not while a piece is being taken.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  // After the last piece. Moves the files into the project, unless the link broke on their way.
  Delivery deliver(bool has_all_files);
  void remove();

 private:
  void add_to_log(const FilePiece& piece);
  void write_log(std::string_view text);
  void replace_result(const FilePiece& piece) const;
  void check_path(const FilePiece& piece) const;
  void stage(const FilePiece& piece);

  Places places_;
  std::mutex turn_;
  std::atomic<std::uint64_t> taken_ = 0;
  std::string open_line_;
  std::string log_problem_;
  std::string problem_;
  bool has_staged_ = false;
};

}  // namespace gpuherd
