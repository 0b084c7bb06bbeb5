#include "gpuherd/scheduler/waiting_line.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

std::uint64_t height_of(Rank rank) {
  constexpr std::uint64_t kOddConstant = 0x9e3779b97f4a7c15;
  const std::uint64_t spread = rank.arrival * kOddConstant;
  return (spread ^ (spread >> 32U)) * kOddConstant;
}

}  // namespace

WaitingLine::Tree WaitingLine::updated(Tree tree) {
  tree->least = tree->entry.size;
  tree->largest_claim = tree->entry.size.claim;
  for (const Node* side : {tree->earlier.get(), tree->later.get()}) {
    if (side == nullptr) continue;
    tree->least = {std::min(tree->least.claim, side->least.claim),
                   std::min(tree->least.limit, side->least.limit),
                   least_of(tree->least.host, side->least.host)};
    tree->largest_claim = std::max(tree->largest_claim, side->largest_claim);
  }
  return tree;
}

WaitingLine::Tree WaitingLine::join(Tree earlier, Tree later) {
  if (!earlier) return later;
  if (!later) return earlier;
  if (height_of(earlier->entry.rank) > height_of(later->entry.rank)) {
    earlier->later = join(std::move(earlier->later), std::move(later));
    return updated(std::move(earlier));
  }
  later->earlier = join(std::move(earlier), std::move(later->earlier));
  return updated(std::move(later));
}

std::pair<WaitingLine::Tree, WaitingLine::Tree> WaitingLine::split(Tree tree, Rank rank) {
  if (!tree) return {};
  Tree other;
  if (tree->entry.rank < rank) {
    std::tie(tree->later, other) = split(std::move(tree->later), rank);
    return {updated(std::move(tree)), std::move(other)};
  }
  std::tie(other, tree->earlier) = split(std::move(tree->earlier), rank);
  return {std::move(other), updated(std::move(tree))};
}

WaitingLine::Tree WaitingLine::without(Tree tree, Rank rank) {
  if (tree->entry.rank == rank) return join(std::move(tree->earlier), std::move(tree->later));
  Tree& side = rank < tree->entry.rank ? tree->earlier : tree->later;
  side = without(std::move(side), rank);
  return updated(std::move(tree));
}

void WaitingLine::insert(const Entry& entry) {
  auto [earlier, later] = split(std::move(root_), entry.rank);
  root_ = join(
      join(std::move(earlier), std::make_unique<Node>(Node{entry, entry.size, entry.size.claim})),
      std::move(later));
}

void WaitingLine::erase(Rank rank) {
  root_ = without(std::move(root_), rank);
}

template <class Test>
const WaitingLine::Node* WaitingLine::first_in(const Node* tree, std::optional<Rank> after,
                                               Test& fits) {
  if (tree == nullptr || !fits(tree->least)) return nullptr;
  if (tree->entry.rank > after) {
    if (const Node* found = first_in(tree->earlier.get(), after, fits)) return found;
    if (fits(tree->entry.size)) return tree;
  }
  return first_in(tree->later.get(), after, fits);
}

std::optional<WaitingLine::Entry> WaitingLine::first(std::optional<Rank> after,
                                                     const Fits& fits) const {
  std::optional<Size> last_fit;
  const auto remembering = [&](const Size& size) {
    if (last_fit && size.claim <= last_fit->claim && size.limit <= last_fit->limit &&
        size.host.fits_within(last_fit->host))
      return true;
    if (!fits(size)) return false;
    last_fit = size;
    return true;
  };
  const Node* found = first_in(root_.get(), after, remembering);
  return found != nullptr ? std::optional(found->entry) : std::nullopt;
}

}  // namespace gpuherd
