#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

DeviceView view(const std::string& platform, const char* pci, std::optional<std::string> uuid = {},
                Vendor vendor = Vendor::nvidia) {
  return {.api = platform == "cuda" ? Api::cuda : Api::opencl,
          .platform = platform,
          .vendor = vendor,
          .pci = PciAddress::parse(pci),
          .uuid = std::move(uuid)};
}

// "id:number of views" for each.
std::string merged(std::vector<DeviceView> views) {
  std::vector<std::string> cards;
  for (const Device& device : merge_views(std::move(views)))
    cards.push_back(device.id + "=" + std::to_string(device.views.size()));
  return join(cards, " ");
}

TEST(PciAddress, ReadsEverySpellingAsNumbers) {
  for (const char* text : {"0000:3b:00.0", "00000000:3B:00.0", "3b:00.0", "3B:00", "0:3b:0.0"}) {
    EXPECT_EQ(PciAddress::parse(text), (PciAddress{0, 0x3b, 0, 0})) << text;
  }
  EXPECT_EQ(PciAddress::parse("1000A:01:1f.7").value_or(PciAddress{}).text(), "1000a:01:1f.7");
  for (const char* text : {"", "3b", "100:00.0", "3b:20.0", "3b:00.8", "1:2:3:4", "3b:00.0.0",
                           "-1:00.0", "100000000:00:00.0"}) {
    EXPECT_FALSE(PciAddress::parse(text)) << text;
  }
}

TEST(Identity, OrdersByDomainThenBusWithTheAddresslessLast) {
  EXPECT_EQ(merged({view("a", ""), view("cuda", "10000:00:00.0"), view("cuda", "2:00:00.0"),
                    view("cuda", "82:00.0"), view("cuda", "05:00.0")}),
            "0000:05:00.0=1 0000:82:00.0=1 0002:00:00.0=1 10000:00:00.0=1 gpu0=1");
}

TEST(Identity, ShowsACardThatSeveralDriversSeeOnce) {
  EXPECT_EQ(merged({view("nv", "05:00.0"), view("cuda", "05:00.0", "GPU-aa")}), "0000:05:00.0=2");
  EXPECT_EQ(merged({view("nv", "", "GPU-aa"), view("cuda", "05:00.0", "GPU-aa")}),
            "0000:05:00.0=2");
  EXPECT_EQ(merged({view("rocm", "05:00.0", "aa", Vendor::amd),
                    view("mesa", "05:00.0", "bb", Vendor::amd)}),
            "0000:05:00.0=2");
}

TEST(Identity, AMissingDomainMatchesOnlyWhereItIsUnambiguous) {
  DeviceView old_driver = view("nv", "00:00.0");
  old_driver.pci_domain_known = false;
  EXPECT_EQ(merged({view("cuda", "7:00:00.0"), old_driver}), "0007:00:00.0=2");
  EXPECT_EQ(merged({view("cuda", "7:00:00.0"), view("cuda", "8:00:00.0"), old_driver}),
            "0000:00:00.0=1 0007:00:00.0=1 0008:00:00.0=1");
}

TEST(Identity, NeverMergesWithinAPlatformOrByMissingIds) {
  EXPECT_EQ(merged({view("cuda", "05:00.0", "MIG-aa"), view("cuda", "05:00.0", "MIG-bb"),
                    view("nv", "05:00.0", "MIG-bb")}),
            "0000:05:00.0/0=1 0000:05:00.0/1=2");
  EXPECT_EQ(merged({view("a", ""), view("a", ""), view("b", "")}), "gpu0=1 gpu1=1 gpu2=1");
  EXPECT_FALSE(format_uuid({}, Vendor::nvidia, "card"));
  EXPECT_FALSE(merge_views({view("a", "01:00.0", "aa"), view("a", "02:00.0", "aa")})[0].uuid);
}

TEST(Selection, TakesIdsUuidPrefixesAndIndices) {
  const std::vector<Device> devices =
      merge_views({view("cuda", "4:3b:00.0", "GPU-1234abcd"),
                   view("cuda", "4:af:00.0", "GPU-1234ffff"), view("a", "")});
  for (const char* name :
       {"1", "0004:AF:00.0", "00000004:af:00.0", "af:00.0", "GPU-1234f", "gpu-1234FFFF", "1234f"}) {
    EXPECT_EQ(find_device(devices, name), 1U) << name;
  }
  EXPECT_THAT(find_devices(devices, {"gpu0", "all"}), ElementsAre(2, 0, 1));
  EXPECT_THAT(error_of([&] { return find_device(devices, "GPU-1234"); }), HasSubstr("could mean"));
  for (const char* name : {"3", "0000:3b:00.0", "", "GPU-"}) {
    EXPECT_THAT(error_of([&] { return find_device(devices, name); }),
                HasSubstr("these exist:\n  0  0004:3b:00.0"))
        << name;
  }
}

TEST(Visibility, ReplacesEveryLayerOfTheInheritedMask) {
  const std::vector<Device> devices =
      merge_views({view("cuda", "09:00.0", "GPU-bb"), view("cuda", "01:00.0", "GPU-aa"),
                   view("rocm", "0a:00.0", {}, Vendor::amd)});
  const auto shown = [&](const std::vector<std::size_t>& chosen, bool by_uuid = false) {
    Environment environment{{"A=1", "HIP_VISIBLE_DEVICES=3", "CUDA_VISIBLE_DEVICES=7"}};
    std::vector<const Device*> cards(chosen.size());
    std::ranges::transform(chosen, cards.begin(),
                           [&](std::size_t index) { return &devices[index]; });
    show_only(environment, cards, by_uuid);
    return join(environment.entries, " ");
  };
  EXPECT_EQ(shown({1, 0}), "A=1 CUDA_VISIBLE_DEVICES=1,0 CUDA_DEVICE_ORDER=PCI_BUS_ID");
  EXPECT_THAT(shown({1}, true), HasSubstr("=GPU-bb "));

  EXPECT_EQ(shown({2}), "A=1 ROCR_VISIBLE_DEVICES=0 HIP_VISIBLE_DEVICES=0");
  EXPECT_THAT(shown({}), HasSubstr("CUDA_VISIBLE_DEVICES= "));
}

TEST(Discovery, HasMoreTimeForMoreCards) {
  using std::chrono::seconds;
  EXPECT_EQ(time_for_cards(seconds(20), 0), seconds(20));
  EXPECT_EQ(time_for_cards(seconds(20), 4), seconds(20));
  EXPECT_EQ(time_for_cards(seconds(20), 16), seconds(80));
}

}  // namespace
}  // namespace gpuherd
