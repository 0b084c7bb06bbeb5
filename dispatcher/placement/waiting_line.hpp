#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "gpuherd/dispatcher/placement/requests.hpp"

namespace gpuherd {

// Commands that can use the same devices but for their claims of memory, in order of rank. It finds
// the first whose claim is small enough without looking at those before it.
class WaitingLine {
 public:
  struct Entry {
    Rank rank;
    WorkId job;
    std::uint64_t claim = 0;
    std::uint64_t process = 0;
    bool gives_way = false;
  };

  void insert(const Entry& entry);
  void erase(Rank rank);
  [[nodiscard]] bool empty() const { return !root_; }
  // What `fits` accepts, it must accept of every smaller claim too.
  [[nodiscard]] std::optional<Entry> first(std::optional<Rank> after,
                                           const std::function<bool(std::uint64_t)>& fits) const;

 private:
  // A treap: a search tree by rank, and a heap by a hash of the rank.
  struct Node;
  using Tree = std::unique_ptr<Node>;
  struct Node {
    Entry entry;
    std::uint64_t least_claim = 0;  // here and below
    Tree earlier;
    Tree later;
  };

  static Tree updated(Tree tree);
  static Tree join(Tree earlier, Tree later);
  // The second part begins at `rank`.
  static std::pair<Tree, Tree> split(Tree tree, Rank rank);
  static Tree without(Tree tree, Rank rank);
  template <class Fits>
  static const Node* first_in(const Node* tree, std::optional<Rank> after, Fits& fits);

  Tree root_;
};

}  // namespace gpuherd
