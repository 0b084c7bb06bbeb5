#include "gpuherd/common/topology/topology.hpp"

#include <algorithm>

#include <hwloc.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

template <class Numbers>
Bitmap to_bitmap(const Numbers& numbers) {
  Bitmap bitmap(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  for (const unsigned number : numbers) hwloc_bitmap_set(bitmap.get(), number);
  return bitmap;
}

CpuSet to_cpus(hwloc_const_bitmap_t bitmap) {
  CpuSet cpus;
  for (int cpu = hwloc_bitmap_first(bitmap); cpu >= 0; cpu = hwloc_bitmap_next(bitmap, cpu)) {
    cpus.insert(cpu);
  }
  return cpus;
}

std::vector<hwloc_obj_t> objects(hwloc_topology_t topology, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> found;
  hwloc_obj_t object = nullptr;
  while ((object = hwloc_get_next_obj_by_type(topology, type, object)) != nullptr)
    found.push_back(object);
  return found;
}

hwloc_obj_t find_pci(hwloc_topology_t topology, const std::optional<PciAddress>& address) {
  if (!address) return nullptr;
  return hwloc_get_pcidev_by_busid(topology, address->domain, address->bus, address->device,
                                   address->function);
}

bool is_compute_gpu(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  const bool display = pci.class_id == 0x0300 || pci.class_id == 0x0302 || pci.class_id == 0x0380;
  // The Rage XL, Radeon 7000 and ES1000 drive the consoles of older servers.
  const Vendor vendor = vendor_with_pci_id(pci.vendor_id);
  const bool console =
      vendor == Vendor::amd && (pci.device_id == 0x4752 || pci.device_id == 0x5159 ||
                                pci.device_id == 0x515e || pci.device_id == 0x5969);
  return (display || pci.class_id == 0x1200) && vendor != Vendor::other && !console;
}

}  // namespace

std::string format_cpus(const CpuSet& cpus) {
  std::vector<std::string> runs;
  for (auto cpu = cpus.begin(); cpu != cpus.end();) {
    const unsigned first = *cpu;
    unsigned last = first;
    for (++cpu; cpu != cpus.end() && *cpu == last + 1; ++cpu) ++last;
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return join(runs, ",");
}

Topology::Topology(const std::string& xml_path) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) fail_errno("cannot start hwloc");
  topology_.reset(topology, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_NONE);
  // These plug-ins would start the GPU drivers.
  for (const char* component : {"opencl", "cuda", "nvml", "rsmi", "levelzero", "gl"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  if (!xml_path.empty()) {
    if (hwloc_topology_set_xml(topology, xml_path.c_str()) != 0 ||
        hwloc_topology_load(topology) != 0) {
      fail("cannot read {} as an hwloc topology; write one with `lstopo --whole-io FILE.xml`",
           xml_path);
    }
  } else if (hwloc_topology_load(topology) != 0) {
    fail_errno("hwloc cannot read this machine's topology");
  }
}

Topology Topology::of_this_machine() {
  return Topology("");
}

Topology Topology::from_xml(const std::string& path) {
  return Topology(path);
}

CpuSet Topology::allowed_cpus() const {
  const Bitmap allowed(hwloc_bitmap_dup(hwloc_topology_get_allowed_cpuset(topology_.get())),
                       hwloc_bitmap_free);
  const Bitmap bound = to_bitmap(CpuSet{});
  if (hwloc_topology_is_thissystem(topology_.get()) != 0 &&
      hwloc_get_cpubind(topology_.get(), bound.get(), HWLOC_CPUBIND_PROCESS) == 0) {
    hwloc_bitmap_and(allowed.get(), allowed.get(), bound.get());
  }
  return to_cpus(allowed.get());
}

CpuSet Topology::cpus_near(const Device& device) const {
  std::optional<PciAddress> address = device.pci;
  if (address && std::ranges::none_of(device.views, [](const DeviceView& view) {
        return view.pci && view.pci_domain_known;
      })) {
    std::vector<DeviceView> matches = gpus();
    std::erase_if(matches, [&](const DeviceView& gpu) {
      return gpu.pci !=
             PciAddress{gpu.pci->domain, address->bus, address->device, address->function};
    });
    if (matches.size() > 1) return {};
    if (!matches.empty()) address = matches.front().pci;
  }
  hwloc_obj_t object = find_pci(topology_.get(), address);
  object = object != nullptr ? hwloc_get_non_io_ancestor_obj(topology_.get(), object)
                             : hwloc_get_root_obj(topology_.get());
  while (object->parent != nullptr && hwloc_bitmap_iszero(object->cpuset) != 0)
    object = object->parent;
  return to_cpus(object->cpuset);
}

std::vector<CpuSet> Topology::cores_of(const CpuSet& cpus) const {
  std::vector<CpuSet> cores;
  hwloc_obj_t previous = nullptr;
  for (hwloc_obj_t thread : objects(topology_.get(), HWLOC_OBJ_PU)) {
    if (!cpus.contains(thread->os_index)) continue;
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology_.get(), HWLOC_OBJ_CORE, thread);
    if (core == nullptr || core != previous) cores.emplace_back();
    cores.back().insert(thread->os_index);
    previous = core;
  }
  return cores;
}

std::vector<unsigned> Topology::numa_nodes_of(const CpuSet& cpus) const {
  const Bitmap wanted = to_bitmap(cpus);
  const Bitmap covered = to_bitmap(CpuSet{});
  std::vector<hwloc_obj_t> nodes = objects(topology_.get(), HWLOC_OBJ_NUMANODE);
  std::ranges::sort(nodes, {}, &hwloc_obj::os_index);
  std::vector<unsigned> found;
  for (hwloc_obj_t node : nodes) {
    // A further node next to the same cores is a GPU's memory, or some slower kind.
    if (hwloc_bitmap_intersects(node->cpuset, wanted.get()) == 0 ||
        hwloc_bitmap_isincluded(node->cpuset, covered.get()) != 0) {
      continue;
    }
    hwloc_bitmap_or(covered.get(), covered.get(), node->cpuset);
    found.push_back(node->os_index);
  }
  return found;
}

std::vector<DeviceView> Topology::gpus() const {
  constexpr PciAddress kIntelIntegrated{0, 0, 2, 0};
  std::vector<DeviceView> found;
  for (hwloc_obj_t object : objects(topology_.get(), HWLOC_OBJ_PCI_DEVICE)) {
    const auto& pci = object->attr->pcidev;
    if (!is_compute_gpu(pci)) continue;
    const PciAddress address{pci.domain, pci.bus, pci.dev, pci.func};
    const Vendor vendor = vendor_with_pci_id(pci.vendor_id);
    found.push_back({.name = "GPU",
                     .vendor = vendor,
                     .pci = address,
                     .integrated = vendor == Vendor::intel && address == kIntelIntegrated});
  }
  std::ranges::sort(found, {}, &DeviceView::pci);
  return found;
}

std::uint32_t Topology::distance(const std::optional<PciAddress>& a,
                                 const std::optional<PciAddress>& b) const {
  constexpr std::uint32_t kFarthest = 100;
  hwloc_obj_t one = find_pci(topology_.get(), a);
  hwloc_obj_t other = find_pci(topology_.get(), b);
  if (one == nullptr || other == nullptr) return kFarthest;
  // The deeper their nearest common ancestor lies, the closer they are.
  std::set<hwloc_obj_t> ancestors;
  for (; one != nullptr; one = one->parent) ancestors.insert(one);
  std::uint32_t shared = 0;
  for (; other != nullptr; other = other->parent) shared += ancestors.contains(other) ? 1 : 0;
  return kFarthest - shared;
}

void Topology::bind_this_process(const CpuSet& cpus) const {
  if (hwloc_set_cpubind(topology_.get(), to_bitmap(cpus).get(), HWLOC_CPUBIND_PROCESS) != 0) {
    fail_errno("cannot bind to the CPUs {}", format_cpus(cpus));
  }
  // Without HWLOC_MEMBIND_STRICT this is a preference. Containers may forbid it; memory is then
  // still taken from where it is first touched.
  hwloc_set_membind(topology_.get(), to_bitmap(numa_nodes_of(cpus)).get(), HWLOC_MEMBIND_BIND,
                    HWLOC_MEMBIND_BYNODESET);
}

}  // namespace gpuherd
