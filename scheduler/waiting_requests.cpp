#include "gpuherd/scheduler/waiting_requests.hpp"

#include <tuple>

#include "gpuherd/common/error.hpp"

namespace gpuherd {
namespace {

auto line_of(const ResourceRequest& request) {
  return std::tuple(request.devices, request.memory.has_value() || request.learns_memory,
                    request.learns_memory ? request.family : 0, least_of(request.host, {{1, 1}}),
                    request.depth, request.is_elastic, request.nodes, request.uses_mps,
                    // Near a node's end no limit fits where a long one does not, and a line's
                    // search relies on smaller sizes fitting better.
                    request.limit == Seconds::max());
}

}  // namespace

bool WaitingRequests::ByLine::operator()(const ResourceRequest& one,
                                         const ResourceRequest& other) const {
  if (line_of(one) != line_of(other)) return line_of(one) < line_of(other);
  if (one.where == other.where || !other.where) return false;
  return !one.where || *one.where < *other.where;
}

void WaitingRequests::add(AllocationId owner, Rank rank, const ResourceRequest& request) {
  const auto [line, is_new] = lines_.try_emplace(request);
  if (is_new) match(request, line->second);
  line->second.entries.insert({.rank = rank,
                               .owner = owner,
                               .size = {request.memory.value_or(0), request.limit, request.host},
                               .reuse_key = request.reuse_key,

                               .preemption = request.preemption});
}

void WaitingRequests::remove(Rank rank, const ResourceRequest& request) {
  const auto line = lines_.find(request);
  line->second.entries.erase(rank);
  if (line->second.entries.empty()) lines_.erase(line);
}

void WaitingRequests::match(const ResourceRequest& request, Line& line) const {
  line.matches.clear();
  for (const auto& [id, node] : nodes_) {
    if (!is_for_host(request, id, node.spec())) continue;
    try {
      line.matches.emplace(id, match_constraints(request, id, node.spec()));
    } catch (const Error&) {
      continue;  // `explain` tells why.
    }
  }
}

void WaitingRequests::match_again() {
  for (auto& [request, line] : lines_) match(request, line);
}

void WaitingRequests::list_first(std::size_t most, std::map<Rank, AllocationId>& owners) const {
  const auto any_size = [](const WaitingLine::Size& /*size*/) { return true; };
  for (const auto& [request, line] : lines_) {
    for (auto entry = line.entries.first({}, any_size); entry;
         entry = line.entries.first(entry->rank, any_size)) {
      owners.emplace(entry->rank, entry->owner);
      // Once it is too late itself, so is the rest of its line.
      if (owners.size() > most && owners.extract(std::prev(owners.end())).key() == entry->rank)
        break;
    }
  }
}

}  // namespace gpuherd
