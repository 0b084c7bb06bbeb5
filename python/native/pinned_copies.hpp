#pragma once

#include <future>
#include <vector>

#include "gpuherd/python/native/shared_memory.hpp"

namespace gpuherd::python {

// While a call runs in a process that has a CUDA context, the next call's large arrays are copied
// into pinned memory, from which they reach the card ten times as fast. The shared memory itself
// cannot be pinned, since a call's writes to it would then change the arguments of a retry.
class PinnedCopies {
 public:
  static constexpr std::size_t kLeastBytes = 1 << 20;

  // Between two calls. It replaces those that have not been taken.
  void prepare(std::vector<Piece> pieces);
  // Replaces each that has been prepared with its copy.
  void take(std::vector<Piece>& pieces);
  // Frees the memory that no array uses.
  void clear();

 private:
  class Buffer;
  struct Copy {
    Piece source;
    std::shared_ptr<Buffer> buffer;
  };

  // Null if no more can be pinned.
  std::shared_ptr<Buffer> buffer_for(std::size_t bytes);
  void forget_copies();

  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::vector<Copy> copies_;
  std::future<void> copying_;
};

}  // namespace gpuherd::python
