//go:build linux

package cluster

import (
	"context"
	"fmt"
	"iter"
	"path"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

type object interface {
	runtime.Object
	metav1.Object
}

// resource is a kind of object, and where the API server keeps it in etcd.
type resource struct {
	version      schema.GroupVersion
	name, folder string
}

// restore writes objects straight to etcd, as restoring a backup does, and waits
// until the API server has loaded them. Creating 50,000 pods through it would
// take minutes. Each object is encoded before the next is asked for.
func (c *cluster) restore(ctx context.Context, r resource, objects iter.Seq[object]) error {
	// From etcd's rpc.proto.
	const txnSuccess, opPut, putKey, putValue = 2, 2, 1, 2
	const perTxn = 100 // etcd allows 128
	field := func(to []byte, number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), value)
	}
	etcd, err := grpc.NewClient(etcdAddress, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer etcd.Close()
	var commits errgroup.Group
	commits.SetLimit(1) // in order, while the next is encoded
	commit := func(puts []byte) {
		commits.Go(func() error {
			var txn emptypb.Empty
			txn.ProtoReflect().SetUnknown(puts)
			return etcd.Invoke(ctx, "/etcdserverpb.KV/Txn", &txn, new(emptypb.Empty))
		})
	}

	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), r.version)
	var puts []byte
	var count int
	var namespace, name string
	for o := range objects {
		value, err := runtime.Encode(encoder, o)
		if err != nil {
			return err
		}
		namespace, name = o.GetNamespace(), o.GetName()
		put := field(field(nil, putKey, []byte(path.Join("/registry", r.folder, namespace, name))), putValue, value)
		puts = field(puts, txnSuccess, field(nil, opPut, put))
		count++
		if count%perTxn == 0 {
			commit(puts)
			puts = nil
		}
	}
	commit(puts)
	if err := commits.Wait(); err != nil {
		return fmt.Errorf("write %s to etcd: %w", r.name, err)
	}
	prefix := "/apis/"
	if r.version.Group == "" {
		prefix = "/api/"
	}
	return await(ctx, "the API server to load the "+r.name, func() (bool, error) {
		last := c.api.RESTClient().Get().AbsPath(prefix+r.version.String()).NamespaceIfScoped(namespace, namespace != "").Resource(r.name).Name(name)
		return last.Param("resourceVersion", "0").Do(ctx).Error() == nil, nil // from its cache
	})
}
