"""What the back end of torch.compile needs of memory that is lent, on any device."""

import numpy as np

from uopc import Tensor, TinyJit, _core


def check_results_have_memory_of_their_own(device, address_of):
    """Though one is only an input, and two are the same value, in plain calls and in replays."""
    step = TinyJit(lambda x: [x.detach().contiguous(), (x + 1).contiguous(), (x + 1).contiguous()])
    addresses, kept = [], []
    for k in range(5):
        source = Tensor(np.arange(4, dtype=np.int32) + k, device)
        lent = _core.import_dlpack(Tensor, _core.export_dlpack(source, False, True), device, True)
        results = step(lent)
        addresses.append(address_of(source))
        while results:
            capsule = _core.export_dlpack(results.pop(), False, True)
            kept.append(_core.import_dlpack(Tensor, capsule, device))
            addresses.append(address_of(kept[-1]))
        kept.append(source)
    assert len(set(addresses)) == len(addresses) and step.why_not_replayed is None
    expected = [[i + k + added for i in range(4)] for k in range(5) for added in (1, 1, 0, 0)]
    assert [x.tolist() for x in kept] == expected
