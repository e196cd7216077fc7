// Signs a message and has the server verify it, with generated stubs alone.
// docs/clients.md has the commands. It is for a server on loopback, so it uses no TLS.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/metadata"

	"example.com/sign/canopyv1"
)

const serviceConfig = `{
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{"service": "canopy.v1.SignerService"}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.05s", "maxBackoff": "1s",
                    "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}
  }]
}`

func main() {
	server := flag.String("server", "127.0.0.1:50051", "HOST:PORT")
	flag.Parse()
	conn, err := grpc.NewClient(*server,
		grpc.WithTransportCredentials(local.NewCredentials()), // Elsewhere: credentials.NewTLS.
		grpc.WithDefaultServiceConfig(serviceConfig))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	signer := canopyv1.NewSignerServiceClient(conn)

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+os.Getenv("CANOPY_TOKEN"))

	payload := &canopyv1.Payload{Content: &canopyv1.Payload_Message{Message: []byte("hello")}}
	signed, err := signer.Sign(ctx, &canopyv1.SignRequest{Key: "default", Payload: payload})
	if err != nil {
		log.Fatal(err)
	}
	verdict, err := signer.Verify(ctx, &canopyv1.VerifyRequest{
		Signer:    &canopyv1.VerifyRequest_Key{Key: "default"},
		Payload:   payload,
		Signature: signed.Signature,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d bytes from version %d, valid: %t\n", len(signed.Signature), signed.Version, verdict.Valid)
}
