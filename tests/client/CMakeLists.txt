canopy_test(client_test
  SOURCES
    channel_test.cc
    client_test.cc
    fake_server.cc
    retry_test.cc
  LIBRARIES canopy_client canopy_proto)
