#include <nanobind/stl/optional.h>

#include <array>
#include <cstring>

#include "gpuherd/python/native/binding.hpp"
#include "gpuherd/python/native/shared_memory.hpp"

namespace gpuherd::python {
namespace {

int export_bytes(PyObject* self, Py_buffer* view, int flags) {
  const std::span<std::byte> bytes = nb::inst_ptr<Piece>(self)->bytes;
  return PyBuffer_FillInfo(view, self, bytes.data(), static_cast<Py_ssize_t>(bytes.size()), 0,
                           flags);
}

}  // namespace

void bind_memory(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_bytes)}, {}}};
  nb::class_<Piece>(module, "Piece", nb::type_slots(kSlots.data()))
      .def_ro("is_shared", &Piece::is_shared)
      .def("__len__", [](const Piece& piece) { return piece.bytes.size(); })
      .def("copy_on_write", &Piece::copy_on_write)
      .def("copy_to",
           [](const Piece& piece, nb::handle buffer) {
             const BufferView other(buffer, PyBUF_WRITABLE);
             const Unlocked unlocked;
             piece.copy_to({static_cast<std::byte*>(other->buf), other.bytes().size()});
           })
      .def("is_same_memory",
           [](const Piece& piece, const Piece& other) {
             return piece.bytes.data() == other.bytes.data() &&
                    piece.bytes.size() == other.bytes.size();
           })
      .def("equals", [](const Piece& piece, nb::handle buffer) {
        const BufferView other(buffer);
        const Unlocked unlocked;
        return piece.bytes.size() == other.bytes().size() &&
               std::memcmp(piece.bytes.data(), other.bytes().data(), piece.bytes.size()) == 0;
      });

  module.def("copy_to_shared_memory", [](nb::handle buffer) {
    const BufferView view(buffer);
    const Unlocked unlocked;
    return copy_to_shared_memory(view.bytes());
  });
  module.def("allocate_array", allocate_array);
  module.def("find_array", [](std::uintptr_t address, std::size_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how NumPy gives an address
    return find_array({reinterpret_cast<const std::byte*>(address), bytes});
  });
  module.def("free_spare_memory", [] { free_spare_memory({}); }, WithoutGil());
}

}  // namespace gpuherd::python
