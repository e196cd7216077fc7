# A project of its own, built against an installed Canopy. docs/clients.md has the commands.
cmake_minimum_required(VERSION 3.20)
project(SignReceipts LANGUAGES CXX)

find_package(Canopy 0.1 REQUIRED)
add_executable(sign_receipts sign_receipts.cc)
target_link_libraries(sign_receipts PRIVATE Canopy::client)
