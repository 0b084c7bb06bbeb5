#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "gpuherd/model/scheduling/allocation.hpp"

namespace gpuherd {

// Requests that can use the same devices but for their sizes, in order of rank. It finds the first
// that is small enough without looking at those before it.
class WaitingLine {
 public:
  struct Size {
    std::uint64_t claim = 0;
    Seconds limit = Seconds::max();
    Resources host;
  };
  struct Entry {
    Rank rank;
    AllocationId owner;
    Size size;
    std::uint64_t reuse_key = 0;

    Preemption preemption = Preemption::never;
  };
  // What it accepts, it must accept of every smaller size too.
  using Fits = std::function<bool(const Size&)>;

  void insert(const Entry& entry);
  void erase(Rank rank);
  [[nodiscard]] bool empty() const { return !root_; }
  [[nodiscard]] std::uint64_t largest_claim() const { return root_->largest_claim; }
  [[nodiscard]] std::optional<Entry> first(std::optional<Rank> after, const Fits& fits) const;

 private:
  // A treap: a search tree by rank, and a heap by a hash of the rank.
  struct Node;
  using Tree = std::unique_ptr<Node>;
  struct Node {
    Entry entry;
    // Both here and below.
    Size least;
    std::uint64_t largest_claim = 0;
    Tree earlier;
    Tree later;
  };

  static Tree updated(Tree tree);
  static Tree join(Tree earlier, Tree later);
  // The second part begins at `rank`.
  static std::pair<Tree, Tree> split(Tree tree, Rank rank);
  static Tree without(Tree tree, Rank rank);
  template <class Test>
  static const Node* first_in(const Node* tree, std::optional<Rank> after, Test& fits);

  Tree root_;
};

}  // namespace gpuherd
