#include "client/channel.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_is.h"

namespace canopy::client {
namespace {

auto Refused(const char* words) {
  return test::StatusIs(absl::StatusCode::kInvalidArgument, testing::HasSubstr(words));
}

TEST(ChannelTest, OnlyThisMachineIsLoopback) {
  for (const char* server :
       {"127.0.0.1:1", "127.9.9.9:1", "[::1]:50051", "LocalHost:1", "dns:///localhost:1"}) {
    EXPECT_TRUE(IsLoopback(server)) << server;
  }
  for (const char* server : {"127.0.0.1.example:1", "localhost.example:1", "128.0.0.1:1", "[::]:1",
                             "0.0.0.0:1", "localhost:1@example:1", "dns://localhost:1/example:1"}) {
    EXPECT_FALSE(IsLoopback(server)) << server;
  }
}

TEST(ChannelTest, NamesAMalformedSetting) {
  for (const char* server : {"", "localhost", "localhost:0", "localhost:65536", ":1", "::1:1",
                             "localhost: 1", "http://localhost:1"}) {
    EXPECT_THAT(Channels::Open({.servers = {server}}), Refused("is not HOST:PORT")) << server;
  }
  EXPECT_THAT(Channels::Open({.servers = {}}), Refused("no server"));
  EXPECT_THAT(Channels::Open({.token = "two\nlines"}), Refused("one word"));
  EXPECT_THAT(Channels::Open({.ca_pem = "ca.pem"}), Refused("not a PEM certificate"));
  EXPECT_THAT(Channels::Open({.certificate_pem = "x"}), Refused("together"));
  EXPECT_THAT(Channels::Open({.transport = Transport::kPlaintext, .server_name = "a"}),
              Refused("plaintext"));
}

}  // namespace
}  // namespace canopy::client
