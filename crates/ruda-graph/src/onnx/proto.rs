//! The fields of ONNX's messages that a runner needs. Each tag is that of `onnx.proto`.

use prost::{Message, bytes::Bytes};

macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty = ($($kind:tt)*),)* })*) => {$(
        #[derive(Message)]
        pub(super) struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub(super) $field: $type,)*
        }
    )*};
}

messages! {
    Model {
        7 graph: Option<Graph> = (message, optional),
        8 opsets: Vec<Opset> = (message, repeated),
        25 functions: Vec<Function> = (message, repeated),
    }
    Opset {
        1 domain: String = (string),
        2 version: i64 = (int64),
    }
    Function {
        1 name: String = (string),
        4 inputs: Vec<String> = (string, repeated),
        5 outputs: Vec<String> = (string, repeated),
        7 nodes: Vec<Node> = (message, repeated),
        9 opsets: Vec<Opset> = (message, repeated),
        10 domain: String = (string),
        11 defaults: Vec<Attribute> = (message, repeated),
        13 overload: String = (string),
    }
    Graph {
        1 nodes: Vec<Node> = (message, repeated),
        5 initializers: Vec<Tensor> = (message, repeated),
        11 inputs: Vec<ValueInfo> = (message, repeated),
        12 outputs: Vec<ValueInfo> = (message, repeated),
    }
    Node {
        1 inputs: Vec<String> = (string, repeated),
        2 outputs: Vec<String> = (string, repeated),
        3 name: String = (string),
        4 op_type: String = (string),
        5 attributes: Vec<Attribute> = (message, repeated),
        7 domain: String = (string),
        8 overload: String = (string),
    }
    Attribute {
        1 name: String = (string),
        2 float: f32 = (float),
        3 int: i64 = (int64),
        4 text: Vec<u8> = (bytes = "vec"),
        5 tensor: Option<Tensor> = (message, optional),
        6 graph: Option<Graph> = (message, optional),
        7 floats: Vec<f32> = (float, repeated),
        8 ints: Vec<i64> = (int64, repeated),
        9 texts: Vec<Vec<u8>> = (bytes = "vec", repeated),
        20 kind: i32 = (int32),
        21 reference: String = (string),
    }
    Tensor {
        1 dims: Vec<i64> = (int64, repeated),
        2 data_type: i32 = (int32),
        4 floats: Vec<f32> = (float, repeated),
        5 int32s: Vec<i32> = (int32, repeated),
        7 int64s: Vec<i64> = (int64, repeated),
        8 name: String = (string),
        9 raw: Bytes = (bytes = "bytes"),
        10 doubles: Vec<f64> = (double, repeated),
        11 uint64s: Vec<u64> = (uint64, repeated),
        13 external: Vec<Entry> = (message, repeated),
        14 location: i32 = (int32),
    }
    Entry {
        1 key: String = (string),
        2 value: String = (string),
    }
    ValueInfo {
        1 name: String = (string),
        2 kind: Option<Type> = (message, optional),
    }
    Type {
        1 tensor: Option<TensorType> = (message, optional),
    }
    TensorType {
        1 data_type: i32 = (int32),
        2 shape: Option<Shape> = (message, optional),
    }
    Shape {
        1 dims: Vec<Dimension> = (message, repeated),
    }
    Dimension {
        1 len: Option<i64> = (int64, optional),
        2 symbol: String = (string),
    }
}
