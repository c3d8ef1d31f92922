package cudnn

import "container/list"

// maxPlans bounds a device's cached plans. A ResNet-50 needs about 120 for each
// batch size.
const maxPlans = 1024

// A planCache keeps the plans most recently used. backend.lock guards it.
type planCache struct {
	byKey  map[any]*list.Element
	recent list.List // of *cachedPlan, the latest first
}

type cachedPlan struct {
	key  any
	plan resource
	refs int // the cache, and each captured graph that may run its kernels
}

// planFor returns the plan for key, calling build the first time. The plan is
// valid until b.unlock. Each kind of plan has its own type of key.
func planFor[K comparable, P resource](b *backend, key K, build func() P) P {
	c := &b.plans
	e, ok := c.byKey[key]
	if ok {
		c.recent.MoveToFront(e)
	} else {
		b.makeRoom()
		e = c.add(b.card, key, build())
	}
	cached := e.Value.(*cachedPlan)
	if b.capture != nil {
		cached.refs++
		b.capture.plans = append(b.capture.plans, cached)
	}
	return cached.plan.(P)
}

// provide puts a plan into the cache, unless it has one. It holds the lock only briefly,
// and not while it builds.
func (c *card) provide(key any, build func() resource) {
	c.mu.Lock()
	_, cached := c.plans.byKey[key]
	c.mu.Unlock()
	if cached {
		return
	}
	plan := build()
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, cached = c.plans.byKey[key]; cached {
		plan.destroy()
	} else {
		c.plans.add(c, key, plan)
	}
}

func (c *planCache) add(owner *card, key any, plan resource) *list.Element {
	if c.byKey == nil {
		c.byKey = map[any]*list.Element{}
	}
	if len(c.byKey) == maxPlans {
		owner.drain() // once for many plans
		for range maxPlans / 8 {
			c.dropOldest()
		}
	}
	e := c.recent.PushFront(&cachedPlan{key, plan, 1})
	c.byKey[key] = e
	return e
}

func (c *planCache) dropOldest() {
	cached := c.recent.Remove(c.recent.Back()).(*cachedPlan)
	delete(c.byKey, cached.key)
	cached.unref()
}

func (c *planCache) clear() {
	for len(c.byKey) > 0 {
		c.dropOldest()
	}
}

func (p *cachedPlan) unref() {
	if p.refs--; p.refs == 0 {
		p.plan.destroy()
	}
}
