// Package checkpoint saves and loads models, and the state of their training.
//
//	err := checkpoint.Save("run.safetensors", model, checkpoint.WithState("optimizer", opt))
//	…
//	err = checkpoint.Load("run.safetensors", model, checkpoint.WithState("optimizer", opt))
//
// It writes safetensors with PyTorch's names and layouts. It reads those,
// PyTorch's own files (.pt, .pth, .th) and NumPy's (.npy, .npz), and tells them apart
// by their contents. Nothing in a file is ever run. [Read] and [Write] handle
// tensors that belong to no model.
//
// # Limits
//
// A file is checked before its tensors are allocated, and refused with
// [ErrFormat] if it has:
//
//   - a safetensors header, zip directory or index above 128 MiB, or an .npy header above 1 MiB;
//   - a tensor of more than 2⁴⁰ elements;
//   - a pickle of more than 2²⁶ instructions;
//   - contents that unpack to more than 16 MiB plus 1,100 times the file's size, or
//     to more than the free memory.
package checkpoint
