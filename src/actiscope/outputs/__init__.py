"""What is written for later, or for others: text, TensorBoard, pages and animations."""
