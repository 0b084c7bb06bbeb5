#include "gpuherd/model/jobs/ordering.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_set>

#include "gpuherd/model/jobs/sibling_index.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kUnseen = SIZE_MAX;
constexpr std::size_t kOnPath = SIZE_MAX - 1;

}  // namespace

Ordering::Ordering(const Submission& submission)
    : needs_(submission.jobs.size()), follows_unknown_(submission.jobs.size()) {
  const std::vector<JobSpec>& jobs = submission.jobs;
  SiblingIndex index(submission);
  std::map<Siblings, std::size_t> sweep_nodes;
  const auto node_for = [&](const Siblings& siblings) -> std::size_t {
    if (siblings.first == siblings.last && siblings.name.empty()) return siblings.first;
    const auto [node, added] = sweep_nodes.try_emplace(siblings, needs_.size());
    if (added) {
      sweeps_.push_back(siblings);
      auto& members = needs_.emplace_back();
      for (const Siblings& run : index.runs_of(siblings)) {
        for (std::size_t job = run.first; job <= run.last; ++job) members.push_back(job);
      }
    }
    return node->second;
  };
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    for (const std::vector<Dependency>* list : jobs[job].dependencies()) {
      for (const Dependency& dependency : *list) {
        const auto* siblings = std::get_if<Siblings>(&dependency);
        if (siblings == nullptr) {
          follows_unknown_[job] = true;
          continue;
        }
        const std::size_t node = node_for(*siblings);
        needs_[job].push_back(node);
      }
    }
  }
  follows_unknown_.resize(needs_.size());
  ranks_.assign(needs_.size(), kUnseen);
  for (std::size_t job = 0; job < jobs.size() && cycle_.empty(); ++job) {
    if (ranks_[job] == kUnseen) rank_from(job, jobs);
  }
}

// Depth first with a stack of its own, since a chain may be a million jobs long.
void Ordering::rank_from(std::size_t start, const std::vector<JobSpec>& jobs) {
  struct Visit {
    std::size_t node;
    std::size_t edges_done;
  };
  std::vector<Visit> path{{start, 0}};
  while (!path.empty()) {
    const auto [node, edges_done] = path.back();
    ranks_[node] = kOnPath;
    if (edges_done == needs_[node].size()) {
      ranks_[node] = next_rank_++;
      path.pop_back();
      continue;
    }
    const std::size_t needed = needs_[node][edges_done];
    if (ranks_[needed] == kUnseen) {
      path.push_back({needed, 0});
    } else if (ranks_[needed] == kOnPath) {
      for (auto step = std::ranges::find(path, needed, &Visit::node); step != path.end(); ++step) {
        if (step->node < jobs.size()) cycle_.push_back(step->node);
      }
      return;
    } else {
      const bool command =
          needed < jobs.size() && std::holds_alternative<CommandWork>(jobs[needed].work);
      if (command || follows_unknown_[needed]) follows_unknown_[node] = true;
      ++path.back().edges_done;
    }
  }
}

bool Ordering::waits_for(std::size_t later, std::size_t earlier) const {
  const std::size_t first_sweep = needs_.size() - sweeps_.size();
  std::vector<std::size_t> open{later};
  std::unordered_set<std::size_t> seen;
  while (!open.empty()) {
    const std::size_t node = open.back();
    open.pop_back();
    for (const std::size_t needed : needs_[node]) {
      if (needed == earlier) return true;
      if (needed >= first_sweep) {
        const Siblings& sweep = sweeps_[needed - first_sweep];
        if (sweep.name.empty() && sweep.first <= earlier && earlier <= sweep.last) return true;
      }
      if (ranks_[needed] > ranks_[earlier] && seen.insert(needed).second) open.push_back(needed);
    }
  }
  return false;
}

std::vector<std::size_t> in_order(const Submission& submission) {
  const Ordering ordering(submission);
  std::vector<std::size_t> order(submission.jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t job) { return ordering.rank(job); });
  return order;
}

}  // namespace gpuherd
