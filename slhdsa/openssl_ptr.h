// Owners of OpenSSL's objects.
#pragma once

#include <openssl/bio.h>

#include <memory>

#include "slhdsa/keys.h"

namespace canopy::slhdsa {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};

// For example, OpenSslPtr<X509, X509_free>.
template <typename T, auto Free>
using OpenSslPtr = std::unique_ptr<T, FreeWith<Free>>;

using Bio = OpenSslPtr<BIO, BIO_free>;

// Reads `bytes`, which it borrows.
inline Bio ReadingBio(Bytes bytes) {
  return Bio(BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())));
}
// Gathers what is written to it, and wipes that when freed.
inline Bio WritingBio() { return Bio(BIO_new(BIO_s_secmem())); }
inline Bytes Written(const Bio& bio) {
  const uint8_t* data = nullptr;
  const auto size = BIO_ctrl(bio.get(), BIO_CTRL_INFO, 0, static_cast<void*>(&data));
  return {data, static_cast<size_t>(size)};
}

}  // namespace canopy::slhdsa
