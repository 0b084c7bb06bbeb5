#include "gpuherd/python/native/pinned_copies.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "gpuherd/common/limits.hpp"

namespace gpuherd::python {
namespace {

// Null unless the process has loaded the driver itself.
template <class Function>
Function* in_driver(const char* name) {
  static void* driver = nullptr;
  if (driver == nullptr) driver = dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_LAZY);
  return driver != nullptr ? reinterpret_cast<Function*>(dlsym(driver, name)) : nullptr;
}

bool has_context() {
  void* context = nullptr;
  const auto current = in_driver<int(void**)>("cuCtxGetCurrent");
  return current != nullptr && current(&context) == 0 && context != nullptr;
}

}  // namespace

class PinnedCopies::Buffer {
 public:
  explicit Buffer(std::size_t size) : memory_(std::make_unique<Mapping>(Mapping::anonymous(size))) {
    constexpr unsigned kForAllContexts = 1;
    madvise(bytes().data(), size, MADV_HUGEPAGE);
    is_pinned_ = in_driver<int(void*, std::size_t, unsigned)>("cuMemHostRegister_v2")(
                     bytes().data(), size, kForAllContexts) == 0;
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  // If the driver still knew the address, it would read the old pages in place of new ones there.
  ~Buffer() {
    if (is_pinned_ && in_driver<int(void*)>("cuMemHostUnregister")(bytes().data()) != 0)
      std::ignore = memory_.release();
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return memory_->bytes(); }

 private:
  std::unique_ptr<Mapping> memory_;
  bool is_pinned_ = false;
};

std::shared_ptr<PinnedCopies::Buffer> PinnedCopies::buffer_for(std::size_t bytes) {
  // To pin takes ten times as long as to copy, so a buffer is kept even if it does not fit for now.
  constexpr std::size_t kMostBuffers = 32;
  std::size_t pinned = 0;
  for (const std::shared_ptr<Buffer>& buffer : buffers_) {
    const std::size_t size = buffer->bytes().size();
    if (buffer.use_count() == 1 && size >= bytes && size <= 4 * bytes) return buffer;
    pinned += size;
  }
  const std::size_t step = std::bit_floor(bytes) / 4;
  const std::size_t size = (bytes + step - 1) / step * step;
  if (buffers_.size() == kMostBuffers || pinned + size > kGiB) return nullptr;
  try {
    return buffers_.emplace_back(std::make_shared<Buffer>(size));
  } catch (const std::exception&) {
    return nullptr;
  }
}

void PinnedCopies::forget_copies() {
  if (copying_.valid()) copying_.get();
  copies_.clear();
}

void PinnedCopies::prepare(std::vector<Piece> pieces) {
  forget_copies();
  if (pieces.empty() || !has_context()) return;
  for (Piece& piece : pieces) {
    if (std::shared_ptr<Buffer> buffer = buffer_for(piece.bytes.size()))
      copies_.push_back({std::move(piece), std::move(buffer)});
  }
  copying_ = std::async(std::launch::async, [this] {
    for (const Copy& copy : copies_) copy.source.copy_to(copy.buffer->bytes());
  });
}

// A source is still on loan, so the same place holds the same bytes.
void PinnedCopies::take(std::vector<Piece>& pieces) {
  for (Piece& piece : pieces) {
    const auto copy = std::ranges::find_if(copies_, [&](const Copy& one) {
      return one.source.bytes.data() == piece.bytes.data() &&
             one.source.bytes.size() == piece.bytes.size();
    });
    if (copy == copies_.end()) continue;
    if (copying_.valid()) copying_.get();
    piece = {
        .region = with_release(
            piece.region, [buffer = copy->buffer](const std::shared_ptr<Region>& /*region*/) {}),
        .bytes = copy->buffer->bytes().first(piece.bytes.size()),
        .is_private = true};
    copies_.erase(copy);
  }
}

void PinnedCopies::clear() {
  forget_copies();
  std::erase_if(buffers_, [](const auto& buffer) { return buffer.use_count() == 1; });
}

}  // namespace gpuherd::python
