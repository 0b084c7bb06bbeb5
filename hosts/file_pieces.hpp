#pragma once

#include "gpuherd/hosts/host_protocol.hpp"

namespace gpuherd {

// True for a relative path that cannot lead out of the folder where it starts.
bool stays_within(const std::string& path);

// Nothing at its end. It steps over the part that was dropped to bound the log.
std::optional<FilePiece> next_piece_of_log(const std::string& path, std::uint64_t from);

// A guest's files, piece by piece: its log and its result while it runs, and its outbox after that.
class FilePieces {
 public:
  struct Places {
    std::string log;
    std::string result_file;
    std::string outbox;
  };

  FilePieces(Places places, std::uint64_t log_from)
      : places_(std::move(places)), log_from_(log_from) {}

  // Nothing if there is no more for now.
  std::optional<FilePiece> next(bool has_ended);
  // Why its outbox could not be read to its end.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  // For what cannot be sent.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::optional<FilePiece> next_of_result(bool has_ended);
  std::optional<FilePiece> next_of_outbox();

  Places places_;
  std::uint64_t log_from_;
  std::string result_version_;
  std::uint64_t result_from_ = 0;
  bool is_result_final_ = false;
  std::optional<std::vector<std::string>> left_;  // of the outbox; the last is next
  std::uint64_t file_from_ = 0;
  std::vector<std::string> warnings_;
  std::string problem_;
};

}  // namespace gpuherd
