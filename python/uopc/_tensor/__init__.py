"""The methods of Tensor, with a module and a class for each topic.

Every topic derives from TensorBase alone, and Tensor from all of them. A method declares `self: T`
and may call any other. Pickles name a method by its topic, so one that moves breaks them.
"""
