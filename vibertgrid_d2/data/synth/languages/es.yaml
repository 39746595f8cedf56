# Spanish captions and text templates. See en.yaml for the syntax.
locales: es_ES|es_ES|es_MX|es_CO
title: Factura|Factura|Factura|Factura de venta|Factura electrónica|Factura simplificada|Su factura|Factura comercial
credit_note_title: Factura rectificativa|Nota de crédito|Abono
title_with_number: "{title} n.º {InvoiceNumber}|{title} Nº {InvoiceNumber}|{title} {InvoiceNumber}|{title}: {InvoiceNumber}|{title} núm. {InvoiceNumber}|{title} #{InvoiceNumber}"
title_date_suffix: "de {InvoiceDate}|del {InvoiceDate}|de fecha {InvoiceDate}|- {InvoiceDate}"
dateline: "{city}, {InvoiceDate}|En {city}, a {InvoiceDate}|Fecha: {InvoiceDate}"
InvoiceNumber: Número de factura|Nº de factura|Factura nº|Nº factura|Factura|Número|Folio|Núm. factura|Documento
InvoiceDate: Fecha|Fecha|Fecha de factura|Fecha de emisión|Fecha factura|Fecha de expedición|Emitida el
DueDate: Vencimiento|Fecha de vencimiento|Vence el|Fecha límite de pago|Pagar antes del|Fecha de cargo
PONumber: Nº de pedido|Pedido|Su pedido|Orden de compra|Número de pedido|O.C.
CustomerID: Nº de cliente|Código de cliente|Cód. cliente|Número de cliente|Cuenta de cliente|ID cliente
order_date: Fecha de pedido|Pedido el|Fecha del presupuesto
delivery_date: Fecha de entrega|Fecha de envío|Fecha de operación|Entregado el
billing_period: Periodo|Periodo de facturación|Periodo facturado
reference: Albarán|Nuestra ref.|Referencia|Presupuesto|Contrato|Nº de seguimiento|Proyecto|Expediente|Póliza
contact: Contacto|Vendedor|Agente|A la atención de|Administrador
payment_terms: Forma de pago|Condiciones de pago|Método de pago|Pago
payment_terms_values: 30 días|60 días|Transferencia|Domiciliación|Contado|Tarjeta|Recibo bancario
currency: Moneda|Divisa
vat_id: NIF|CIF|N.I.F.|RFC|NIT|NIF-IVA
registration_number: Registro Mercantil|Hoja|Nº de registro
phone: Teléfono|Tel.|Tfno.|Fax|Móvil
email: Correo|E-mail|Correo electrónico
website: Web|Sitio web
bank: Banco|Entidad
bank_account: Nº de cuenta|Cuenta|CCC
account_holder: Titular|Beneficiario|A nombre de
party_name: Nombre|Razón social|Empresa
party_address: Dirección|Domicilio|Domicilio fiscal
party_number: Número|Código
vendor: Emisor|Proveedor|Vendedor|De|Datos del emisor|Vendido por
customer: Cliente|Receptor|Destinatario|Datos del cliente|Para|Comprador
bill_to: Facturar a|Dirección de facturación|Datos de facturación
ship_to: Enviar a|Dirección de envío|Dirección de entrega|Lugar de entrega
bill_and_ship_to: Dirección de facturación y envío|Facturar y enviar a
section_title: Detalle|Resumen|Conceptos|Pago|Observaciones|Totales|Desglose de impuestos
line_number: Nº|Línea|Pos.
sku: Código|Ref.|Referencia|Artículo
description: Descripción|Concepto|Producto|Detalle|Servicio
quantity: Cantidad|Cant.|Uds.|Unidades|Horas
units: ud.|uds.|h|kg|mes|caja
unit_price: Precio|Precio unitario|P. unit.|Precio/ud.|Tarifa
tax_rate: IVA|% IVA|Tipo IVA
line_total: Importe|Total|Subtotal|Importe neto
goods_total: Total bruto|Suma de conceptos|Total artículos
discount: Descuento|Dto.|Bonificación
shipping: Gastos de envío|Portes|Transporte|Embalaje|Recargo
Subtotal: Base imponible|Base imponible|Subtotal|Total sin IVA|Importe neto|Total neto|Base
TotalTax: IVA|IVA {tax_rate}|Total IVA|Cuota IVA|Impuestos|I.V.A. ({tax_rate})|Total impuestos
tax_per_rate: IVA {tax_rate}|IVA al {tax_rate}
tax_included: incluye|del cual
TotalAmount: Total|Total|Total factura|Importe total|Total con IVA|Total {currency}|Total general|Total IVA incluido
balance_due: Total a pagar|Pendiente|Importe a pagar|Saldo pendiente|A pagar
amount_paid: Pagado|Anticipo|Entregado a cuenta|Pagado el {other_date}
previous_balance: Saldo anterior|Factura anterior|Capital social
carried_forward: Suma y sigue|Total de la página
page_label: Página {page_number} de {page_count}|Página {page_number}|Pág. {page_number}/{page_count}
products: Silla de oficina|Consultoría|Alojamiento web|Papel|Mantenimiento|Licencia|Cable|Instalación|Limpieza|Tornillos|Café|Formación|Cuota mensual|Alquiler de coche|Tóner|Desplazamiento|Almacenaje|Guantes|Prima de seguro|Monitor|Habitación|Reparación|Estantería|Mano de obra|Aceite de oliva
product_variants: grande|negro|premium|básico|a domicilio|anual|pack de 4|500 g|2 m|A4|Pro|XL
item_notes: Nº de serie {reference}|{billing_period}|entregado el {delivery_date}|Contrato {reference}|incluye canon de {other_amount}|Pedido del {order_date}
opening_sentences: "Estimado cliente:|Gracias por su pedido del {order_date}.|Le facturamos los siguientes conceptos.|Esta factura corresponde a {billing_period}.|Según el presupuesto {reference}:|Indique su número de cliente {CustomerID} en toda consulta.|Su pedido {PONumber} se envió el {delivery_date}."
closing_sentences: "¡Gracias por su confianza!|Le rogamos abone {balance_due} antes del {DueDate}.|El pago vence el {DueDate}.|Indique {InvoiceNumber} al hacer el pago.|Pagos a favor de {VendorName}.|La demora conlleva un recargo de {other_amount}.|Cargaremos {balance_due} en su cuenta el {DueDate}.|La mercancía es nuestra hasta su pago completo.|Descuento del 2% ({cash_discount}) por pago hasta el {other_date}.|¿Dudas? Llame al {phone} o escriba a {email}.|Importes en {currency}.|Próxima factura el {other_date}.|Sus datos se tratan conforme a la ley."
sign_off: Atentamente|Un cordial saludo|Por
