package stage

import "github.com/weirmesh/weir/dataplane/internal/message"

// RequestEdits are those for the head of the attempt that is being sent. They last until the next call on the loop.
func (r *Request) RequestEdits() []message.Edit { return r.Decision.RequestEdits }
