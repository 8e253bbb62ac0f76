package detect

import (
	"crypto/tls"
	"net"
	"testing"
)

func clientHello(t testing.TB, protocols ...string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go tls.Client(near, &tls.Config{ServerName: "wanted", NextProtos: protocols}).HandshakeContext(t.Context()) //nolint:errcheck // it is left unanswered
	hello := make([]byte, 16<<10)
	n, err := far.Read(hello)
	if err != nil {
		t.Fatal(err)
	}
	return hello[:n]
}

func isWanted(protocol string) bool { return protocol == "wanted" }

func TestHelloIsKnownByItsProtocolsOnceItIsWhole(t *testing.T) {
	for want, hello := range map[Finding][]byte{Mesh: clientHello(t, "h2", "wanted"), Other: clientHello(t, "h2", "unwanted")} {
		for n := 1; n < len(hello); n++ {
			if got := ExamineHello(hello[:n], isWanted); got != Hello {
				t.Fatalf("%d of %d bytes gave %d", n, len(hello), got)
			}
		}
		if got := ExamineHello(append(hello, "more"...), isWanted); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}

func FuzzExamineHello(f *testing.F) {
	f.Add(clientHello(f, "wanted"))
	f.Add([]byte("\x16\x03\x01\x00\x02\x01\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		got := ExamineHello(data, isWanted)
		if longer := ExamineHello(append(data[:len(data):len(data)], 0), isWanted); len(data) > 0 && got != Hello && longer != got {
			t.Errorf("finding %d became %d with one more byte", got, longer)
		}
	})
}
