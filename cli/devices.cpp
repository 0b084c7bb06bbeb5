#include <algorithm>
#include <cmath>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/table.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/kernel_needs.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

std::vector<Property> properties_of(const DeviceView& view) {
  std::vector<Property> properties{
      {"multiprocessors", std::int64_t{view.multiprocessors}},
      {"cores", std::int64_t{view.cores}},
      {"clock_khz", std::int64_t{view.clock_khz}},
      {"float64", view.has_float64},
      {"exact_float32_sqrt", view.rounds_float32_correctly},
  };
  properties.insert(properties.end(), view.properties.begin(), view.properties.end());
  return properties;
}

std::string remarks(const Device& device, bool fastest) {
  std::vector<std::string> parts;
  if (fastest) parts.emplace_back("fastest");
  const DeviceView* kernels = KernelNeeds().view_on(device);
  if (!device.is_usable()) {
    parts.push_back("unusable: " + device.view().unusable);
  } else if (kernels == nullptr) {
    parts.emplace_back("commands only: this build has no kernels for it");
  } else if (!kernels->rounds_float32_correctly) {
    parts.emplace_back("float32 sqrt is not correctly rounded");
  }
  return join(parts, "; ");
}

// By its index, which under a mask is not its position.
std::optional<std::uint32_t> fastest_of(const Inventory& inventory) {
  const std::optional<DeviceIndex> fastest = fastest_device(inventory.devices);
  return fastest ? std::optional(inventory.devices[*fastest].index) : std::nullopt;
}

void print_table(const Inventory& inventory) {
  Table table({">#", "ID", "NAME", "BACK ENDS", ">MEMORY", ">CORES", ">GFLOPS", ""});
  const std::optional<std::uint32_t> fastest = fastest_of(inventory);
  for (const Device& device : inventory.devices) {
    const DeviceView& view = device.view();
    table.add({std::to_string(device.index),
               {device.id, Style::bold},
               view.name,
               join(device.backends(), ","),
               format_size(view.memory_bytes),
               with_commas(view.cores),
               with_commas(std::llround(view.peak_gflops())),
               {remarks(device, fastest == device.index),
                device.is_usable() ? Style::green : Style::red}});
  }
  print(table.text());
}

// The label comes from the key, and so does the unit.
std::string property_line(const Property& property) {
  std::string label = property.key;
  const auto take_unit = [&](std::string_view unit) {
    const bool has_unit = label.ends_with(unit);
    if (has_unit) label.resize(label.size() - unit.size());
    return has_unit;
  };
  const std::string value =
      std::visit(Overloaded{
                     [](bool flag) -> std::string { return flag ? "yes" : "no"; },
                     [](const std::string& text) { return printable(text); },
                     [&](std::int64_t number) {
                       if (take_unit("_khz")) return with_commas(number / 1000) + " MHz";
                       if (take_unit("_bits")) return with_commas(number) + " bits";
                       return take_unit("_bytes") ? counted(number, "byte") : with_commas(number);
                     },
                     [](const std::vector<std::int64_t>& lengths) {
                       std::vector<std::string> parts(lengths.size());
                       std::ranges::transform(lengths, parts.begin(), with_commas);
                       return join(parts, " x ");
                     },
                 },
                 property.value);
  std::ranges::replace(label, '_', ' ');
  return fmt::format("    {:<34} {}\n", label, value);
}

void print_long(const Inventory& inventory) {
  const std::optional<std::uint32_t> fastest = fastest_of(inventory);
  for (const Device& device : inventory.devices) {
    const std::string notes = remarks(device, fastest == device.index);
    print(styled(printable(fmt::format("{}  {}  {}{}", device.index, device.id, device.view().name,
                                       notes.empty() ? "" : " (" + notes + ")")),
                 Style::bold, stdout) +
          '\n');
    print(property_line({"kind", name_of(device.view().kind)}));
    print(property_line({"pci_address", device.pci ? device.pci->text() : "none"}));
    print(property_line({"uuid", device.uuid.value_or("none")}));
    print(property_line({"memory_bytes", static_cast<std::int64_t>(device.view().memory_bytes)}));
    print(property_line({"peak_GFLOPS", std::int64_t{std::llround(device.view().peak_gflops())}}));
    for (const DeviceView& view : device.views) {
      print(view.api == Api::cuda
                ? "  through CUDA\n"
                : fmt::format("  through OpenCL ({})\n", printable(view.platform)));
      for (const Property& property : properties_of(view)) print(property_line(property));
    }
    if (&device != &inventory.devices.back()) print("\n");
  }
}

void write_properties(JsonWriter& json, const DeviceView& view) {
  for (const Property& property : properties_of(view)) {
    std::visit([&](const auto& value) { json.member(property.key, value); }, property.value);
  }
}

void write_device(JsonWriter& json, const Device& device, bool fastest) {
  write_device_members(json, device);
  json.member("usable", device.is_usable());
  json.member("reason", unless_empty(device.view().unusable));
  json.member("fastest", fastest);
  json.member("peak_gflops", device.view().peak_gflops());
  write_properties(json, device.view());
  json.key("drivers").list([&] {
    for (const DeviceView& view : device.views) {
      json.object([&] {
        json.member("backend", name_of(view.api));
        json.member("platform", unless_empty(view.platform));
        json.member("runs_kernels", view.runs_kernels());
        write_properties(json, view);
      });
    }
  });
}

void print_json(const Inventory& inventory) {
  const std::optional<std::uint32_t> fastest = fastest_of(inventory);
  JsonWriter json;
  json.object([&] {
    json.key("devices").list([&] {
      for (const Device& device : inventory.devices) {
        json.object([&] { write_device(json, device, fastest == device.index); });
      }
    });
    json.member("problems", inventory.problems);
  });
  print(json.take());
}

}  // namespace

int devices_command(CommandLine& line) {
  bool long_form = false;
  bool json = false;
  line.flag("-l,--long", long_form, "Show every property").json(json).parse();

  const Settings settings = load_settings(StateFolder::from_environment().settings());
  const Inventory inventory = discover_devices(Environment::current(), settings.probe_timeout);
  for (const std::string& problem : inventory.problems) tell(problem);
  if (json) {
    print_json(inventory);
  } else if (inventory.devices.empty()) {
    tell(kNoDeviceFound);
  } else {
    long_form ? print_long(inventory) : print_table(inventory);
  }
  return 0;
}

}  // namespace gpuherd
