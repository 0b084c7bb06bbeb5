// The rules of the codec, with the enums of jobs and protocols. Include it only to instantiate
// codec.hpp.
#pragma once

#include "gpuherd/common/wire/codec_rules.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/model/protocols/arbiter_protocol.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {

// clang-format off
template <> inline constexpr auto kLastValue<BoundArray::Storage> = BoundArray::Storage::named;
template <> inline constexpr auto kLastValue<CommandEnded::Cause> = CommandEnded::Cause::init_failed;
template <> inline constexpr auto kLastValue<GrantNews::Demand> = GrantNews::Demand::unknown;
template <> inline constexpr auto kLastValue<HostEntry::Kind> = HostEntry::Kind::allocation;
template <> inline constexpr auto kLastValue<HostStatus::State> = HostStatus::State::unreachable;
template <> inline constexpr auto kLastValue<Isolation> = Isolation::own_card;
template <> inline constexpr auto kLastValue<JobState> = JobState::lost;
template <> inline constexpr auto kLastValue<Reduction> = Reduction::max;
template <> inline constexpr auto kLastValue<Role> = Role::reduce;
template <> inline constexpr auto kLastValue<Select::Scope> = Select::Scope::earlier_failures;
template <> inline constexpr auto kLastValue<Split> = Split::unstated;
template <> inline constexpr auto kLastValue<Stop::Mode> = Stop::Mode::cancel;
template <> inline constexpr auto kLastValue<TileOutcome> = TileOutcome::under_way;
template <> inline constexpr auto kLastValue<WardenRequest::Kind> = WardenRequest::Kind::leave;
// clang-format on

}  // namespace gpuherd
