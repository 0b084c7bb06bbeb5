#pragma once

#include <map>

#include "gpuherd/model/scheduling/matching.hpp"
#include "gpuherd/scheduler/node.hpp"
#include "gpuherd/scheduler/waiting_line.hpp"

namespace gpuherd {

// The requests that wait. Those that differ only in size form a line, whose constraints are matched
// once for each node. So a decision's cost goes by the number of lines, and not by their length.
class WaitingRequests {
 public:
  struct Line {
    WaitingLine entries;
    std::map<NodeId, Match> matches;  // for the nodes that meet its constraints
  };
  // Compares what the requests of a line have in common.
  struct ByLine {
    bool operator()(const ResourceRequest& one, const ResourceRequest& other) const;
  };
  using Lines = std::map<ResourceRequest, Line, ByLine>;

  explicit WaitingRequests(const Nodes& nodes) : nodes_(nodes) {}

  void add(AllocationId owner, Rank rank, const ResourceRequest& request);
  void remove(Rank rank, const ResourceRequest& request);
  // After a node has come, gone or grown.
  void match_again();

  [[nodiscard]] const Lines& lines() const { return lines_; }
  // Adds at least the first `most` of them.
  void list_first(std::size_t most, std::map<Rank, AllocationId>& owners) const;

 private:
  void match(const ResourceRequest& request, Line& line) const;

  const Nodes& nodes_;
  Lines lines_;
};

// One of them, as the stages of a decision see it.
struct Candidate {
  AllocationId owner;
  Rank rank;
  ResourceRequest request;
  const WaitingRequests::Line* line = nullptr;
  std::uint64_t asked_claim = 0;  // as its line has it, before anything is learned
};

}  // namespace gpuherd
